/* Brings models into the store and takes them out. Calls block, and are safe beside other
 * threads and processes that do the same. */
#pragma once

#include "base/progress.h"

#include <berth/codec.h>

typedef struct {
    const char *source; /* REPO[:QUANT], or a peer's NAME[@DIGEST]. */
    const char *name;   /* NULL for `source`, or the full name that the peer has for it. */
    const char *from;   /* A node, or "hub". NULL for the peers first, and then the hub. */
    Progress progress;
    /* Optional. Gets a preview of the model before any weights are fetched, and ends the pull if it
     * fails. Where no preview could be made, `model` is NULL and `fault` says why. */
    bool (*approve)(void *context, berth_v1_Model *model, const berth_error *fault,
                    berth_error *error);
    void *context;
} PullRequest;

typedef enum {
    PULL_FETCHED,
    PULL_CURRENT,   /* The stored model is what its source has. */
    PULL_UNCHECKED, /* The model is stored, but its source could not be asked. */
} PullOutcome;

typedef struct {
    berth_v1_Model *model;
    PullOutcome outcome;
    const char *reason; /* For PULL_UNCHECKED. */
    const char *node;   /* For PULL_FETCHED. NULL for the hub. */
} PullResult;

/* After a failure or a kill, a model that was stored still is, and the next pull resumes. */
bool pull_model(const PullRequest *request, upb_Arena *arena, PullResult *result,
                berth_error *error);

/* Removes the stored model with exactly this name, and any unfinished pull of it. Fails with
 * `model_not_found` if there is neither, and with `busy` during a pull. */
bool pull_remove(const char *name, berth_error *error);

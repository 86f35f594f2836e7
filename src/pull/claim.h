/* A pull's hold on one name in the store, and the steps that every source has in common. */
#pragma once

#include "pull/preview.h"
#include "pull/pull.h"
#include "pull/stow.h"

typedef struct {
    /* The caller sets these. */
    const PullRequest *request;
    upb_Arena *arena;
    PullResult *result;

    StorePlace place;
    int lock;
    berth_v1_Model *stored; /* What the name means so far, or NULL. It has a source. */
} Claim;

/* Waits for any other pull of the name. Fails if its manifest cannot be read. */
bool claim_take(Claim *claim, const char *name, berth_error *error);
void claim_release(Claim *claim);

/* Whether the name has a model whose files are all there. */
bool claim_is_sound(const Claim *claim);
/* Fails with `duplicate`, and where the stored model is from. */
bool claim_refuse(const Claim *claim, berth_error *error);

/* Asks the request's `approve`, and closes the preview. `fault` is NULL if that was made. */
bool claim_approve(const Claim *claim, Preview *preview, const berth_error *fault,
                   berth_error *error);

/* These two end a pull, and set its result. */
bool claim_keep(const Claim *claim, berth_error *error);
bool claim_stow(const Claim *claim, const List *files, upb_StringView format,
                berth_v1_ModelSource *source, berth_error *error);

/* NULL for a model that is not from the hub, or no model. */
const berth_v1_HubSource *model_hub_source(const berth_v1_Model *model);
const berth_v1_PeerSource *model_peer_source(const berth_v1_Model *model);

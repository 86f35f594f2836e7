/* The conformance suite: holds an engine to the ABI and the stream contract. The same checks run
 * over each carrier, so they test the carriers too. */
#pragma once

#include "base/schema.h"

typedef enum { CHECK_PASSED, CHECK_FAILED, CHECK_SKIPPED } CheckOutcome;

typedef struct {
    const char *source;
    const berth_v1_Model *model;     /* NULL: only what needs no model is checked. */
    const berth_v1_Request *request; /* NULL: a short generation, if the engine generates. */
    /* `detail` is empty for a pass. */
    void (*report)(void *owner, const char *carrier, const char *check, CheckOutcome outcome,
                   const char *detail);
    void *owner;
} Conformance;

/* Blocks. False if any check failed. A worker goes first, and only an engine that passes there is
 * let into this process. */
bool conformance_run(const Conformance *suite);

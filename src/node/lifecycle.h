/* Which model to load or unload next. A step function: it does no I/O and reads no clock.
 *
 * It keeps three promises. What is loaded or loading never exceeds the capacity. A model with
 * work is never unloaded. Models that wait for room get it in the order in which they asked. */
#pragma once

#include "fit/amounts.h"

#define STATE(name) berth_v1_MODEL_STATE_##name

/* How long a waiter lets a busy model take on more work, before that model is told to finish. */
enum { PATIENCE_MS = 2000 };

typedef struct {
    berth_v1_ModelState state;
    Amounts reserved;
    size_t work;      /* Requests that run or wait. */
    uint64_t since;   /* QUEUED: when it began to wait. READY: when it was last used. */
    uint64_t idle_ms; /* 0: it may stay for ever. */
    bool retiring;    /* It takes no new requests, and goes once its work is done. */
    bool kept;        /* It does not give way to other models, and does not count as one. */
} Tenant;

typedef struct {
    const Tenant *tenants;
    size_t count;
    size_t max_loaded;
    Amounts capacity; /* What other programs leave for Berth, loaded models included. */
    bool is_fresh;    /* `capacity` is from just now, and from after the last load or unload. */
    const berth_v1_Pressure *pressure; /* For each pool. */
    uint64_t now;
} Snapshot;

typedef enum {
    ACTION_WAIT,
    ACTION_MEASURE,
    ACTION_LOAD,
    ACTION_UNLOAD,
    ACTION_RETIRE,
    ACTION_REPLAN, /* Its plan no longer fits, whatever is unloaded. */
} ActionType;

typedef struct {
    ActionType type;
    size_t tenant;
    const char *reason;
    uint64_t wake_at; /* With ACTION_WAIT: when to ask again if nothing happens. 0: never. */
} Action;

Action lifecycle_step(const Snapshot *snapshot);

bool tenant_holds_memory(const Tenant *tenant);

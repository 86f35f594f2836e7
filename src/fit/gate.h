/* The residency gate: will this model, with these settings, run wholly on this device?
 *
 * It is a pure function. The dry runs that it needs are the engine's, so it asks for them one at
 * a time: call it, fetch the plan that it found missing, and call it again. */
#pragma once

#include "fit/amounts.h"

/* A loaded model that is not unloaded to make room. */
typedef struct {
    upb_StringView name;
    Amounts reserved;
} Keeper;

typedef struct {
    const berth_v1_HardwareProfile *hardware;
    const berth_v1_EngineInfo *engine;
    const berth_v1_Model *model;
    const berth_v1_Reply *inspection; /* `info` or `error`. */
    const berth_v1_ModelSettings *settings;
    const berth_v1_Model *draft; /* May be NULL. */
    int32_t preferred_runtime;
    bool described;         /* The profile's GPUs come from described_hardware(). */
    uint32_t least_context; /* For a request that is known to need this much. */
    bool wants_largest;     /* The largest context that can be had at all, not a modest one. */

    Amounts free_now;     /* Not promised to any model. */
    Amounts free_at_most; /* The same, once every model but the keepers is unloaded. */
    const Keeper *keepers;
    size_t keeper_count;

    /* The engine's reply to `plan` for these options, or NULL if it was never asked. */
    const berth_v1_Reply *(*find_plan)(void *plans, const berth_v1_LoadOptions *options);
    void *plans;
} FitInput;

/* Either `missing`, or the other two. */
typedef struct {
    const berth_v1_LoadOptions *missing;
    berth_v1_Verdict *verdict;
    Footprint footprint;
} FitResult;

FitResult fit_decide(const FitInput *input, upb_Arena *arena);

/* Wholly or in part. */
bool placement_uses_cpu(const berth_v1_Placement *placement);

bool verdict_passes(const berth_v1_Verdict *verdict);
/* A block as one error, with every reason and suggestion. */
void verdict_to_error(const berth_v1_Verdict *verdict, berth_error *error);

/* This machine with other cards, all empty, in place of its own. */
berth_v1_HardwareProfile *described_hardware(const berth_v1_HardwareProfile *real,
                                             const uint64_t *sizes, size_t count, int32_t runtime,
                                             upb_Arena *arena);

/* Fails if a load put the weights elsewhere than its plan did. */
bool plan_was_kept(const berth_v1_MemoryPlan *plan, const berth_v1_MemoryPlan *loaded,
                   berth_error *error);

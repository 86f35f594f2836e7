/* Takes models through the gate, one at a time: fetches the inspection and the dry runs that the
 * gate asks for, from an engine that has no model loaded. */
#pragma once

#include "fit/gate.h"
#include "node/memo.h"
#include "node/runners.h"

typedef struct {
    Engine *engine;
    const berth_v1_Model *model;
    const berth_v1_ModelSettings *settings;
    const berth_v1_Model *draft; /* The model that the settings name, or NULL. */
    int32_t preferred_runtime;
    uint32_t least_context;
    bool wants_largest; /* Such a question is for a listing, and lets the others go first. */
    /* With the memory to count as free. NULL: this machine as it is. */
    const berth_v1_HardwareProfile *hardware;
    bool is_described; /* Its GPUs do not exist. */
} FitQuestion;

/* The result lasts for the call. */
typedef void (*FitHandler)(void *owner, const FitResult *result);

typedef struct {
    /* The owner sets these. */
    Runners *runners;
    Deferred *changed; /* Must lead to planner_step(). */
    /* Fills in the hardware and the memory. False if a reading must come first. */
    bool (*survey)(void *owner, FitInput *input, upb_Arena *arena);
    void *owner;

    List jobs;
    Memo memo;
    Runner *runner;
    bool asking; /* The first job waits for the engine. */
} Planner;

/* Copies the question. The handler runs once, from planner_step(). */
void planner_ask(Planner *planner, const FitQuestion *question, FitHandler handler, void *owner);

void planner_step(Planner *planner);

/* What a load really took replaces an estimate. */
void planner_learn(Planner *planner, const Engine *engine, const berth_v1_Model *model,
                   const berth_v1_LoadOptions *options, const berth_v1_MemoryPlan *measured);

/* Once every job has ended. */
void planner_free(Planner *planner);

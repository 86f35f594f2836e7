/* The gate's parts: targets.c finds the GPUs, trial.c tries one layout on them, layout.c finds the
 * best layout, gate.c applies the `device` setting, and explain.c and suggest.c word the verdict.
 */
#pragma once

#include "fit/gate.h"

#define SMALLEST_GPU (2 * GIB)

/* A GPU, and the engine's way to it. */
typedef struct {
    const berth_v1_Gpu *gpu;
    size_t pool;
    upb_StringView device;
} Target;

typedef struct {
    Target items[MOST_GPUS]; /* The one with the most room first. */
    size_t count;
    int32_t runtime;
    bool reachable; /* If not, `items` are only there to plan for, and `obstacle` says why. */
    bool expected;  /* The machine has a GPU that a generative model must not quietly miss. */
    berth_v1_Reason *obstacle;
} Targets;

typedef struct {
    const FitInput *input;
    upb_Arena *arena;
    const berth_v1_ModelInfo *info;
    Targets targets;
    /* Once either is set, trials fit nowhere and whatever is decided is thrown away. */
    const berth_v1_LoadOptions *missing;
    const berth_v1_Error *failure;
} Gate;

typedef struct {
    size_t gpus; /* So many targets, from `first_gpu` on; 0 is the CPU. */
    size_t first_gpu;
    uint32_t shares[MOST_GPUS];
    uint32_t context; /* For one stream; capped by `cache_tokens`. */
    uint32_t cache_tokens;
    bool is_split; /* Only `gpu_layers` are on the GPUs. */
    uint32_t gpu_layers;
    bool experts_in_ram;
    upb_StringView cache_type;
} Layout;

typedef struct {
    Layout layout;
    berth_v1_LoadOptions *options;
    berth_v1_MemoryPlan *plan; /* NULL if there is none. */
    Footprint footprint;
} Trial;

/* Sizes of the cache, in tokens. */
typedef struct {
    uint32_t context;
    uint32_t least;
    uint32_t fair;
    uint32_t most;
} Range;

enum { TOKEN_STEP = 256 }; /* llama.cpp rounds its cache up to this. */

void targets_find(Gate *gate);

static inline const Target *target_of(const Gate *gate, const Layout *layout, size_t gpu)
{
    return &gate->targets.items[layout->first_gpu + gpu];
}

Trial trial_run(Gate *gate, Layout layout);
bool trial_fits(const Trial *trial, const Amounts *budget);
/* It fits once other models are unloaded; if not, it lacks so many bytes over all pools. */
bool trial_can_run(const Gate *gate, const Trial *trial);
uint64_t trial_shortage(const Gate *gate, const Trial *trial);
size_t trial_unsupported(const Trial *trial);
/* The trial with the largest cache from `least` to `most` that fits; else that of `least`. */
Trial trial_largest_cache(Gate *gate, Layout layout, uint32_t least, uint32_t most,
                          const Amounts *budget);
/* The same for the layers on the GPUs, from 1. Only the GPUs' memory counts. */
Trial trial_most_layers(Gate *gate, Layout layout, const Amounts *budget);

Range layout_range(const Gate *gate);
/* Picks the cache's size. Other models and the headroom give way only for a fair context. The
 * result does not fit if even the least does not. */
Trial layout_size_cache(Gate *gate, Layout layout, Range range);
/* The same, on the fewest GPUs that give a fair context, since fewer are faster. */
Trial layout_on_gpus(Gate *gate, Layout layout, Range range);

berth_v1_Reason *reason_new(upb_Arena *arena, const char *code, const char *format, ...)
    BERTH_PRINTF(3);
/* Fills in the plan, the options and the evidence. */
void explain_trial(const Gate *gate, const Trial *trial, berth_v1_Verdict *verdict);
/* Each adds its reasons, if they apply. */
void explain_unsupported(const Gate *gate, const Trial *trial, berth_v1_Verdict *verdict);
void explain_gpu_shortage(Gate *gate, const Trial *trial, berth_v1_Verdict *verdict);
void explain_ram_shortage(const Gate *gate, const Trial *trial, berth_v1_Verdict *verdict);
/* Adds each change that would make the trial fit. Returns whether there is any. */
bool suggest_remedies(Gate *gate, const Trial *trial, berth_v1_Verdict *verdict);
void verdict_add_reason(berth_v1_Verdict *verdict, const berth_v1_Reason *reason, upb_Arena *arena);
void verdict_suggest(berth_v1_Verdict *verdict, const berth_v1_Reason *reason, upb_Arena *arena);

#include "step_cost.h"

#include <stdio.h>
#include <stdlib.h>

/* A further row shares the pass over the weights, except for experts that only it needs. */
static const double CPU_ROW = 0.2;
static const double GPU_ROW = 0.04;
static const double EXPERTS_ROW_FACTOR = 3;
/* On the CPU, a byte of cache takes about this much longer than a byte of weights, and each row
 * reads the cache anew; until there are 64 rows, which go through it together. */
static const double CPU_CACHE_FACTOR = 3;
static const double TILED_SHARE = 0.15;

static bool has_experts(const struct llama_model *model)
{
    char architecture[64] = "";
    char key[96];
    char count[16] = "";
    llama_model_meta_val_str(model, "general.architecture", architecture, sizeof architecture);
    snprintf(key, sizeof key, "%s.expert_count", architecture);
    llama_model_meta_val_str(model, key, count, sizeof count);
    return strtol(count, NULL, 10) > 1;
}

StepCost step_cost_of(const Pool *pool)
{
    const struct llama_model *model = pool->setup->model;
    bool is_on_cpu = !pool->setup->is_wholly_on_gpu;
    double cell_bytes = (double)pool->bytes_per_cell / (double)llama_model_size(model);
    return (StepCost){
        .row = (is_on_cpu ? CPU_ROW : GPU_ROW) * (has_experts(model) ? EXPERTS_ROW_FACTOR : 1),
        .cell = cell_bytes * (is_on_cpu ? CPU_CACHE_FACTOR : GPU_ROW),
        .has_tiles = is_on_cpu,
    };
}

Costs step_costs(StepCost cost, size_t streams, size_t depth)
{
    double attention = cost.cell * (double)depth;
    double shared = (1 - cost.row) / (double)streams;
    double tiled = cost.has_tiles && streams == 1 ? attention * TILED_SHARE : attention;
    return (Costs){
        .plain = shared + cost.row + attention,
        .each_guess = cost.row + attention,
        .full_batch = shared + ((MOST_GUESSES + 1) * (cost.row + tiled)),
    };
}

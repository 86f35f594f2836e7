/* Roughly what a decode step costs, from the model's shape and its device. It is not timed, so that
 * the same request makes the same batches, and so rounds the same way. */
#pragma once

#include "guesser.h"
#include "pool.h"

typedef struct {
    /* In units of one pass over the weights. */
    double row;
    double cell; /* For each row, of each cached token that it attends to. */
    bool has_tiles;
} StepCost;

StepCost step_cost_of(const Pool *pool);

/* For one of `streams`, which has `depth` tokens. */
Costs step_costs(StepCost cost, size_t streams, size_t depth);

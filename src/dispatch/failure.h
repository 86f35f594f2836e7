/* The failure contract: what an attempt's error means for its request. Pure. */
#pragma once

#include <berth/codec.h>

/* So that one bad input cannot kill every worker in the grid. */
enum { MOST_MOVES_AFTER_CRASHES = 2 };

typedef struct {
    bool may_go_on; /* Otherwise the fault is the request's own, and no node would do better. */
    bool rules_out_node; /* For this request. */
    bool is_crash;       /* The request may have caused it. */
    bool counts_against_node;
    bool is_worth_waiting; /* The node, or another, may be back in a moment. */
} Ruling;

/* `is_resumed`: the attempt went on from another's tokens. */
Ruling failure_rule(const berth_v1_Error *error, bool is_resumed);

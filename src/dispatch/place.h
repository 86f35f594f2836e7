/* From a model's files to the node and the engine that will run a request. */
#pragma once

#include "dispatch/target.h"
#include "grid/survey.h"

typedef struct {
    const List *setbacks;
    uint32_t least_context;
    bool here_only;
} Constraints;

/* It lasts until control returns to the loop. */
typedef struct {
    berth_v1_RouteDecision *engines; /* This node's. NULL if it lacks the files. */
    FitQuestion question;            /* Its engine is NULL where this node cannot. */

    /* In a grid. */
    Errand errand;
    NodeView *views;
    size_t view_count;
    const NodeView *view; /* The chosen node's. */

    bool is_here;
} Plan;

/* The request must be complete. On failure the error has each candidate's reason, and the plan
 * still shows them. */
bool place_request(Core *core, const berth_v1_Request *request, const Target *target,
                   const Constraints *constraints, Plan *plan, upb_Arena *arena,
                   berth_error *error);

/* With no request at hand: whichever engine here reads the model best, for any kind. */
bool place_model(Core *core, const berth_v1_Model *model, FitQuestion *question, upb_Arena *arena,
                 berth_error *error);

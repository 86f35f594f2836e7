/* Looks at each node in the directory with one request in mind. Pure. */
#pragma once

#include "grid/directory.h"
#include "route/node_route.h"

/* What came of trying a node. */
typedef struct {
    uint64_t node;
    bool is_final; /* It refused. Otherwise it failed, and may be tried again if it must. */
    int32_t code;
    upb_StringView message;
} Setback;

typedef struct {
    const berth_v1_Request *request;
    upb_StringView digest;
    Trail trail;
    uint32_t least_context;
    const List *setbacks;
    /* This node is judged by its engines themselves. Empty where it can take the request. */
    upb_StringView own_rejection;
    const berth_v1_Offer *own_offer; /* For a model that its own announcement lacks. */
} Errand;

/* One for each node, those that have gone too. They borrow from the directory and the errand. */
NodeView *survey_nodes(const Directory *directory, const Errand *errand, uint64_t now,
                       size_t *count, upb_Arena *arena);

Job survey_job(const Errand *errand);

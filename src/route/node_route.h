/* Picks the node for a request, by the time that it would take there and the time that it would
 * cost other requests. Pure: the same input gives the same decision, whatever order the nodes come
 * in. */
#pragma once

#include "base/schema.h"

typedef struct {
    uint64_t prompt_bytes;
    uint32_t most_tokens; /* Of the answer. 0: no ceiling. */
} Job;

/* In seconds. See berth.v1.Prediction. */
typedef struct {
    double network;
    double load;
    double queue;
    double prefill;
    double decode;
    double total;
    double crowding;
    double eviction;
    bool is_estimate;
} Forecast;

/* A node of a later rank is used only where none of an earlier one can serve. */
typedef enum { RANK_SOUND, RANK_DEGRADED, RANK_SUSPECT, RANK_REJECTED } Rank;

/* One node, as it concerns one request. */
typedef struct {
    uint64_t id;
    upb_StringView name;
    Rank rank;
    upb_StringView reason; /* For its rank. Nothing below is needed of one that is rejected. */

    int32_t latency_class;
    double round_trip_seconds;
    const berth_v1_Offer *offer;
    const berth_v1_Workload *workload; /* NULL if it has never run the model. */
    double age_seconds;                /* Of the workload. */
    uint32_t other_busy_models;
    uint64_t cached_bytes;
    /* Requests that this node has sent there, and that the workload does not count yet. */
    uint32_t reserved;
    uint64_t reserved_bytes;

    Forecast forecast;
} NodeView;

/* Fills in each forecast, and returns the best node. NULL if all are rejected. */
NodeView *route_node(NodeView *views, size_t count, const Job *job);

/* After route_node(): sorts the views, the best first, and adds them to the decision. */
void route_explain_nodes(NodeView *views, size_t count, const Job *job,
                         berth_v1_RouteDecision *decision, upb_Arena *arena);

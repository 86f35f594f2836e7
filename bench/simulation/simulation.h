/* A seeded grid of any size, with the real gauge, announcer, directory, survey and choice of node.
 * Only the engines, the clock and the network are made up.
 *
 * Every node announces to every other. One directory stands for all who listen, and places every
 * request; it hears a node at the instant that the node speaks. */
#pragma once

#include "machine.h"

typedef struct {
    size_t nodes; /* Their speeds go 1, 4, 1, 2 and round again. */
    uint64_t seed;
    double seconds; /* The first third is not counted. */
    unsigned conversations_per_speed;
} Scenario;

typedef struct {
    size_t turns;
    size_t turns_by_speed[FASTEST + 1];
    double first_token_p90_seconds;
    double cached_share;
    size_t longest_queue;            /* Of turns that had no place in a batch. */
    double decision_median_seconds;  /* On the real clock; all else depends only on the seed. */
    double announcements_per_second; /* Of one node. */
    double sent_bytes_per_second;    /* By one node, to all the others together. */
    size_t reservations_left;
    bool marks_agree; /* The directory ended with just the marks that each node has. */
} Findings;

Findings simulate(const Scenario *scenario);

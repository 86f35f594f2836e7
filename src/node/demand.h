/* How much of a model's cache its conversations are likely to come back for. It reads no clock.
 * Times are in seconds. All zeros has seen no prompt. */
#pragma once

#include <berth/codec.h>

enum { MOST_VISITS = 256 };

/* The latest turn of one conversation. */
typedef struct {
    uint32_t last_mark;
    uint32_t bytes;
    double at;
} Visit;

typedef struct {
    Visit visits[MOST_VISITS]; /* The latest first. */
    size_t count;
} Demand;

/* `label` is a `Request.cache_label`. Returns the time since the conversation's turn before, or 0
 * if it has had none here. */
double demand_note(Demand *demand, upb_StringView label, uint64_t bytes, double now);

/* From 0 to 1. `usual_gap` is the time between two turns. */
double demand_share(const Demand *demand, double cache_bytes, double usual_gap, double now);

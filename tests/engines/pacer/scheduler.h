/* Continuous batching, in which sleep stands for the work.
 *
 * A step takes the first `parallel` streams that have credit. It reads one chunk of their prompts,
 * oldest first, and gives a token to each whose prompt is then read.
 *
 * The lock guards the list of streams, the cache and the two flags. Only the scheduler's thread
 * takes a stream off the list, and it holds no lock while it emits. */
#pragma once

#include "cache.h"

#include <uv.h>

typedef struct berth_engine_model {
    Pace pace;
    uv_thread_t thread;
    uv_mutex_t lock;
    uv_cond_t change;
    Stream *streams; /* Oldest first. */
    Cache cache;
    bool has_news;
    bool is_stopping;
} Scheduler;

Scheduler *scheduler_start(const Pace *pace);
void scheduler_stop(Scheduler *scheduler);
/* Has it look at its streams again. `added` may be NULL. */
void scheduler_rouse(Scheduler *scheduler, Stream *added);
void scheduler_report(Scheduler *scheduler, berth_reply *reply);

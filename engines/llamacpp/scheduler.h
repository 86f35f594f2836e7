/* Continuous batching. This decides who has a slot, and batch.c what each step decodes. It belongs
 * to the decode thread.
 *
 * `max_tokens` reserves nothing. If the cache runs full, the youngest choice gives up its slot and
 * goes on later, so the oldest always finishes. A choice whose reader is behind gives up
 * its slot too, and finds its tokens again like any returning conversation. */
#pragma once

#include "cache.h"
#include "drafter.h"
#include "step_cost.h"
#include "stream.h"

typedef struct {
    Cache cache;
    Lexicon lexicon;
    const struct llama_vocab *vocab;
    struct llama_batch batch;
    Stream *streams; /* Oldest first. */
    bool crowded;    /* The cache ran full: nobody gets a slot until somebody leaves one. */
    bool is_tight;   /* The last batch's guesses found no room. */
    StepCost cost;
    Drafter drafter;
    _Atomic uint32_t most_threads; /* From any thread. 0: all that it was loaded with. */
} Scheduler;

/* Close it even if this fails. */
bool scheduler_open(Scheduler *scheduler, const Setup *setup, berth_error *error);
void scheduler_close(Scheduler *scheduler);

/* Takes a list of prepared streams. */
void scheduler_add(Scheduler *scheduler, Stream *streams);

/* False if there was nothing to do: sleep until a stream comes, resumes or is cancelled. */
bool scheduler_step(Scheduler *scheduler);

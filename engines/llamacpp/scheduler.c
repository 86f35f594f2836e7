#include "scheduler.h"

#include "batch.h"

#include <sys/param.h>

enum {
    /* A prefix that another choice is about to compute is worth waiting for from this length. */
    WORTH_SHARING = 16,
    /* Cells left for each running choice to write into, when another is let in. */
    ELBOW_ROOM = 64,
};

static bool wants_to_run(const Choice *choice)
{
    Stream *stream = choice->stream;
    return !choice->finished && !stream_is_over(stream) && stream->sink->has_credit(stream->sink);
}

static void vacate(Scheduler *scheduler, Choice *choice)
{
    cache_release(&scheduler->cache, choice->slot);
    choice->slot = NULL;
}

static void sweep(Scheduler *scheduler)
{
    for (Stream **link = &scheduler->streams; *link;) {
        Stream *stream = *link;
        bool over = stream_is_over(stream);
        for (size_t i = 0; i < stream->choice_count; i++) {
            if (stream->choices[i].slot && (over || !wants_to_run(&stream->choices[i]))) {
                vacate(scheduler, &stream->choices[i]);
                scheduler->crowded = false;
            }
        }
        if (over) {
            *link = stream->next;
            stream_end(stream);
        } else {
            link = &stream->next;
        }
    }
}

/* Whether a running choice is about to compute much more of this one's start than is cached. */
static bool should_wait_to_share(const Scheduler *scheduler, const Choice *choice, Match match)
{
    EACH_CHOICE(scheduler, other)
    {
        if (other->slot && upb_StringView_IsEqual(choice_scope(other), choice_scope(choice))) {
            size_t shared = tokens_shared(&other->tokens, &choice->tokens);
            if (shared >=
                MAX(match.length, tokens_count(&other->slot->content.tokens)) + WORTH_SHARING) {
                return true;
            }
        }
    }
    return false;
}

static bool has_room(const Scheduler *scheduler, const Choice *choice, Match match)
{
    size_t cells =
        tokens_count(&choice->tokens) - (match.slot && match.slot->owned ? match.length : 0);
    EACH_CHOICE(scheduler, other)
    {
        cells +=
            other->slot ? tokens_count(&other->tokens) - other->slot->borrowed + ELBOW_ROOM : 0;
    }
    return !scheduler->cache.owned || cells <= scheduler->cache.pool.setup->context.n_ctx;
}

/* False if it must wait for room, and with it all that came later. */
static bool admit(Scheduler *scheduler, Choice *choice)
{
    if (scheduler->cache.owned &&
        (scheduler->crowded || scheduler->cache.owned >= scheduler->cache.pool.setup->parallel)) {
        return false;
    }
    Match match = cache_match(&scheduler->cache, choice_scope(choice), &choice->tokens);
    if (should_wait_to_share(scheduler, choice, match)) {
        return true;
    }
    if (!has_room(scheduler, choice, match)) {
        return false;
    }
    choice->fork = cache_find_fork(&scheduler->cache, choice_scope(choice), &choice->tokens);
    choice->slot = cache_claim(&scheduler->cache, choice->stream->request, &choice->tokens);
    size_t cached = tokens_count(&choice->slot->content.tokens);
    choice->saved = cached;
    if (choice->counts_cached) {
        berth_v1_Usage *usage = choice->stream->usage;
        choice->counts_cached = false;
        berth_v1_Usage_set_cached_tokens(usage, berth_v1_Usage_cached_tokens(usage) +
                                                    (uint32_t)MIN(cached, choice->prompt_size));
    }
    return true;
}

static size_t count_slots(const Stream *stream)
{
    size_t slots = 0;
    for (size_t i = 0; i < stream->choice_count; i++) {
        slots += stream->choices[i].slot != NULL;
    }
    return slots;
}

/* A request with many choices must not keep every slot from one that has none. */
static void take_from_the_greedy(Scheduler *scheduler)
{
    Choice *victim = NULL;
    EACH_CHOICE(scheduler, choice)
    {
        victim = choice->slot && count_slots(choice->stream) > 1 ? choice : victim;
    }
    if (victim) {
        vacate(scheduler, victim);
    }
}

/* Before the batch is built, since taking a slot can move or empty the pool. Each stream's first
 * choice goes before any stream's further ones. */
static void admit_waiting(Scheduler *scheduler)
{
    size_t backlog = 0;
    EACH_CHOICE(scheduler, choice)
    {
        backlog += choice->slot ? choice_pending(choice) - 1 : 0;
    }
    for (int further = 0; further < 2; further++) {
        EACH_CHOICE(scheduler, choice)
        {
            if (choice->slot || !wants_to_run(choice) ||
                (!further && count_slots(choice->stream))) {
                continue;
            }
            /* One that would only wait for its turn at prefill may find more cached by then. */
            if (backlog >= BATCH_TOKENS) {
                return;
            }
            if (!further && scheduler->cache.owned >= scheduler->cache.pool.setup->parallel) {
                take_from_the_greedy(scheduler);
            }
            if (!admit(scheduler, choice)) {
                return;
            }
            backlog += choice->slot ? choice_pending(choice) - 1 : 0;
        }
    }
}

static void give_way(Scheduler *scheduler)
{
    Choice *youngest = NULL;
    EACH_CHOICE(scheduler, choice)
    {
        youngest = choice->slot ? choice : youngest;
    }
    if (youngest && scheduler->cache.owned > 1) {
        vacate(scheduler, youngest);
        scheduler->crowded = true;
        return;
    }
    berth_error error;
    BERTH_FAIL(&error, OVERLOADED,
               "there is not enough free memory for the cache to grow beyond %u tokens",
               scheduler->cache.pool.size);
    batch_fail(scheduler, &error);
}

bool scheduler_step(Scheduler *scheduler)
{
    sweep(scheduler);
    admit_waiting(scheduler);
    bool has_guesses = batch_fill(scheduler, !scheduler->is_tight);
    if (!scheduler->batch.n_tokens) {
        return false;
    }
    /* With no room nothing was decoded, and the next step builds the batch anew. */
    bool is_full = batch_run(scheduler) == BATCH_HAS_NO_ROOM && !cache_make_room(&scheduler->cache);
    scheduler->is_tight = is_full && has_guesses;
    if (is_full && !has_guesses) {
        give_way(scheduler);
    }
    return true;
}

void scheduler_add(Scheduler *scheduler, Stream *streams)
{
    Stream **end = &scheduler->streams;
    while (*end) {
        end = &(*end)->next;
    }
    *end = streams;
}

bool scheduler_open(Scheduler *scheduler, const Setup *setup, berth_error *error)
{
    scheduler->vocab = llama_model_get_vocab(setup->model);
    scheduler->batch = llama_batch_init(BATCH_TOKENS, 0, 1);
    lexicon_open(&scheduler->lexicon, setup->model);
    if (!cache_open(&scheduler->cache, setup, error)) {
        return false;
    }
    drafter_open(&scheduler->drafter, setup);
    scheduler->cost = step_cost_of(&scheduler->cache.pool);
    return true;
}

void scheduler_close(Scheduler *scheduler)
{
    drafter_close(&scheduler->drafter);
    cache_close(&scheduler->cache);
    lexicon_close(&scheduler->lexicon);
    llama_batch_free(scheduler->batch);
}

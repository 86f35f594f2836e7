#include "scheduler.h"

#include "backend.h"

#include <sys/param.h>

enum {
    /* Prompt tokens in a batch that running streams wait for. */
    CPU_CHUNK = 64,
    GPU_CHUNK = 256,
    /* A prefix that another choice is about to compute is worth waiting for from this length. */
    WORTH_SHARING = 16,
    /* Cells left for each running choice to write into, when another is let in. */
    ELBOW_ROOM = 64,
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `choice` is a name to declare. */
#define EACH_CHOICE(scheduler, choice)                                                             \
    for (Stream *stream_ = (scheduler)->streams; stream_; stream_ = stream_->next)                 \
        for (Choice *choice = stream_->choices; choice < stream_->choices + stream_->choice_count; \
             choice++)
/* NOLINTEND(bugprone-macro-parentheses) */

static upb_StringView scope_of(const Choice *choice)
{
    return berth_v1_Request_cache_scope(choice->stream->request);
}

static size_t count_pending(const Choice *choice)
{
    return tokens_count(&choice->tokens) - tokens_count(&choice->slot->content.tokens);
}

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
        if (other->slot && upb_StringView_IsEqual(scope_of(other), scope_of(choice))) {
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
    Match match = cache_match(&scheduler->cache, scope_of(choice), &choice->tokens);
    if (should_wait_to_share(scheduler, choice, match)) {
        return true;
    }
    if (!has_room(scheduler, choice, match)) {
        return false;
    }
    choice->slot = cache_claim(&scheduler->cache, choice->stream->request, &choice->tokens);
    size_t cached = tokens_count(&choice->slot->content.tokens);
    if (choice->counts_cached) {
        berth_v1_Usage *usage = choice->stream->usage;
        choice->counts_cached = false;
        berth_v1_Usage_set_cached_tokens(usage, berth_v1_Usage_cached_tokens(usage) +
                                                    (uint32_t)MIN(cached, choice->prompt_size));
    }
    return true;
}

static void add_to_batch(struct llama_batch *batch, Choice *choice, size_t count)
{
    size_t first = tokens_count(&choice->slot->content.tokens);
    for (size_t position = first; position < first + count; position++) {
        int32_t at = choice->output = batch->n_tokens++;
        batch->token[at] = tokens_data(&choice->tokens)[position];
        batch->pos[at] = (llama_pos)position;
        batch->n_seq_id[at] = 1;
        batch->seq_id[at][0] = choice->slot->id;
        batch->logits[at] = (int8_t)(position + 1 == tokens_count(&choice->tokens));
    }
    choice->batched = count;
}

/* Kernels round differently for one token than for many. A prompt that comes again has only its
 * last token decoded, so an answer that is meant to be repeatable does that the first time too. */
static size_t count_prefill(const Choice *choice)
{
    size_t pending = count_pending(choice);
    return pending > 1 && choice->stream->is_repeatable ? pending - 1 : pending;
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
        backlog += choice->slot ? count_pending(choice) - 1 : 0;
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
            backlog += choice->slot ? count_pending(choice) - 1 : 0;
        }
    }
}

static void fill_batch(Scheduler *scheduler)
{
    struct llama_batch *batch = &scheduler->batch;
    batch->n_tokens = 0;
    EACH_CHOICE(scheduler, choice)
    {
        choice->batched = 0;
        if (choice->slot && count_pending(choice) == 1) {
            add_to_batch(batch, choice, 1);
        }
    }
    size_t chunk = scheduler->cache.pool.setup->device_count ? GPU_CHUNK : CPU_CHUNK;
    size_t budget = llama_n_batch(scheduler->cache.pool.context) - batch->n_tokens;
    budget = batch->n_tokens ? MIN(budget, chunk) : budget;
    EACH_CHOICE(scheduler, choice)
    {
        if (budget && choice->slot && !choice->batched) {
            add_to_batch(batch, choice, MIN(budget, count_prefill(choice)));
            budget -= choice->batched;
        }
    }
}

static void commit_batch(Scheduler *scheduler)
{
    EACH_CHOICE(scheduler, choice)
    {
        if (!choice->batched) {
            continue;
        }
        Tokens *cached = &choice->slot->content.tokens;
        tokens_add(cached, tokens_data(&choice->tokens) + tokens_count(cached), choice->batched);
        if (!count_pending(choice) && !choice->stream->failure) {
            choice_advance(choice, scheduler->vocab, &scheduler->lexicon,
                           llama_get_logits_ith(scheduler->cache.pool.context, choice->output));
        }
    }
}

static void fail_batch(Scheduler *scheduler, const berth_error *why)
{
    EACH_CHOICE(scheduler, choice)
    {
        if (choice->batched) {
            cache_wipe(&scheduler->cache, choice->slot);
            stream_fail(choice->stream, why);
        }
    }
}

static void make_room(Scheduler *scheduler)
{
    if (cache_make_room(&scheduler->cache)) {
        return;
    }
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
    fail_batch(scheduler, &error);
}

bool scheduler_step(Scheduler *scheduler)
{
    sweep(scheduler);
    admit_waiting(scheduler);
    fill_batch(scheduler);
    if (!scheduler->batch.n_tokens) {
        return false;
    }
    backend_begin(false);
    int32_t status = llama_decode(scheduler->cache.pool.context, scheduler->batch);
    if (status == 0) {
        commit_batch(scheduler);
    } else if (status == 1) {
        make_room(scheduler); /* Nothing was decoded, and the next step builds the batch anew. */
    } else {
        berth_error error;
        BERTH_FAIL(&error, ENGINE_FAILED, "llama.cpp failed to decode: %s", backend_cause());
        fail_batch(scheduler, &error);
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
    return cache_open(&scheduler->cache, setup, error);
}

void scheduler_close(Scheduler *scheduler)
{
    cache_close(&scheduler->cache);
    lexicon_close(&scheduler->lexicon);
    llama_batch_free(scheduler->batch);
}

#include "batch.h"

#include "backend.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    /* Rows in a batch that running streams wait for. The CPU's attention takes 64 at a time. */
    CPU_CHUNK = 128,
    GPU_CHUNK = 256,
    LEAST_CHUNK = 32,
    /* A chat's next turn may spell the start of the answer differently. */
    PROMPT_TAIL = 8,
    WORTH_A_CHECKPOINT = 64,
    DECODE_NO_ROOM = 1,
    DECODE_ABORTED = 2,
};

static void add_row(struct llama_batch *batch, const Choice *choice, llama_token token,
                    size_t position)
{
    int32_t at = batch->n_tokens++;
    batch->token[at] = token;
    batch->pos[at] = (llama_pos)position;
    batch->n_seq_id[at] = 1;
    batch->seq_id[at][0] = choice->slot->id;
    batch->logits[at] = (int8_t)(position + 1 >= tokens_count(&choice->tokens));
}

static void add_to_batch(struct llama_batch *batch, Choice *choice, size_t count)
{
    size_t first = tokens_count(&choice->slot->content.tokens);
    for (size_t position = first; position < first + count; position++) {
        choice->output = batch->n_tokens;
        add_row(batch, choice, tokens_data(&choice->tokens)[position], position);
    }
    choice->batched = count;
}

/* Returns how many. The limit leaves room for the token that follows the last guess. */
static size_t add_guesses(Scheduler *scheduler, Choice *choice, size_t streams, size_t most)
{
    size_t count = tokens_count(&choice->tokens);
    llama_token guesses[MOST_GUESSES];
    Costs costs = step_costs(scheduler->cost, streams, count);
    most = MIN(most, choice->limit - count - 1);
    choice->guessed = guesser_guess(&choice->guesser, &choice->tokens, costs, most, guesses);
    if (!choice->guessed && streams == 1) {
        choice->guessed = drafter_guess(&scheduler->drafter, choice_scope(choice), &choice->tokens,
                                        costs, most, guesses);
    }
    for (size_t i = 0; i < choice->guessed; i++) {
        add_row(&scheduler->batch, choice, guesses[i], count + i);
    }
    return choice->guessed;
}

/* Fewer rows than a full batch of guesses miss the CPU's quick attention. After a long past, it is
 * cheaper to add rows that are thrown away. Returns whether it did. */
static bool pad(Scheduler *scheduler, Choice *choice)
{
    struct llama_batch *batch = &scheduler->batch;
    size_t depth = tokens_count(&choice->slot->content.tokens);
    Costs costs = step_costs(scheduler->cost, 1, depth);
    choice->is_padded =
        choice->batched <= MOST_GUESSES && !cache_is_recurrent(&scheduler->cache) &&
        costs.full_batch < costs.plain + ((double)(choice->batched - 1) * costs.each_guess);
    for (size_t row = choice->batched; choice->is_padded && row <= MOST_GUESSES; row++) {
        add_row(batch, choice, batch->token[0], depth + row);
        batch->logits[row] = false;
    }
    return choice->is_padded;
}

static size_t sooner_stop(size_t stop, size_t candidate, size_t computed)
{
    return candidate > computed && candidate < stop ? candidate : stop;
}

/* A model that cannot rewind must be saved at each point that another prompt will want: where this
 * one parts from those that were cached or that wait, and just before its end. SIZE_MAX for none.
 */
static size_t find_checkpoint(const Scheduler *scheduler, const Choice *choice)
{
    if (cache_can_rewind(&scheduler->cache)) {
        return SIZE_MAX;
    }
    size_t since =
        MAX(tokens_count(&choice->slot->content.tokens), choice->saved + WORTH_A_CHECKPOINT);
    size_t stop =
        sooner_stop(SIZE_MAX, choice->prompt_size - MIN(choice->prompt_size, PROMPT_TAIL), since);
    stop = sooner_stop(stop, MIN(choice->fork, choice->prompt_size - 1), since);
    EACH_CHOICE(scheduler, other)
    {
        if (!other->slot && !other->finished &&
            upb_StringView_IsEqual(choice_scope(other), choice_scope(choice))) {
            size_t shared = tokens_shared(&other->tokens, &choice->tokens);
            stop = sooner_stop(stop, MIN(shared, MIN(other->prompt_size, choice->prompt_size) - 1),
                               since);
        }
    }
    return stop;
}

/* Kernels round differently for one token than for many. A prompt that comes again has only its
 * last token decoded, so an answer that is meant to be repeatable does that the first time too. */
static size_t count_prefill(const Choice *choice)
{
    size_t pending = choice_pending(choice);
    return MIN(pending > 1 && choice->stream->is_repeatable ? pending - 1 : pending,
               choice->checkpoint - tokens_count(&choice->slot->content.tokens));
}

static void apply_thread_limit(const Scheduler *scheduler)
{
    int32_t threads = scheduler->cache.pool.setup->context.n_threads;
    int32_t limit = (int32_t)scheduler->most_threads;
    threads = limit ? MIN(threads, limit) : threads;
    llama_set_n_threads(scheduler->cache.pool.context, threads, threads);
    if (scheduler->drafter.context) {
        llama_set_n_threads(scheduler->drafter.context, threads, threads);
    }
}

bool batch_fill(Scheduler *scheduler, bool may_guess)
{
    struct llama_batch *batch = &scheduler->batch;
    const Setup *setup = scheduler->cache.pool.setup;
    apply_thread_limit(scheduler);
    size_t running = 0;
    EACH_CHOICE(scheduler, choice)
    {
        choice->batched = choice->guessed = 0;
        choice->is_padded = false;
        choice->checkpoint = SIZE_MAX;
        running += choice->slot && choice_pending(choice) == 1;
    }
    /* Beside a prompt the device has no time to spare. */
    size_t spare = may_guess && setup->speculates && running == scheduler->cache.owned
                       ? setup->context.n_outputs_max - running
                       : 0;
    batch->n_tokens = 0;
    EACH_CHOICE(scheduler, choice)
    {
        if (choice->slot && choice_pending(choice) == 1) {
            add_to_batch(batch, choice, 1);
            spare -= add_guesses(scheduler, choice, running, spare);
        }
    }
    bool has_guesses = (size_t)batch->n_tokens > running;
    size_t chunk = MAX(setup->device_count ? GPU_CHUNK : CPU_CHUNK, running + LEAST_CHUNK);
    size_t budget =
        MIN(llama_n_batch(scheduler->cache.pool.context), running ? chunk : SIZE_MAX) - running;
    EACH_CHOICE(scheduler, choice)
    {
        if (budget && choice->slot && !choice->batched) {
            choice->checkpoint = find_checkpoint(scheduler, choice);
            add_to_batch(batch, choice, MIN(budget, count_prefill(choice)));
            budget -= choice->batched;
            has_guesses |= may_guess && scheduler->cache.owned == 1 && pad(scheduler, choice);
        }
    }
    return has_guesses;
}

/* Each token is picked as it would be with no guesses. A guess only says whether the logits after
 * it are of any use, so the answer and its distribution stay the same. */
static void advance(const Scheduler *scheduler, Choice *choice, float *const *logits)
{
    Tokens *cached = &choice->slot->content.tokens;
    tokens_add(cached, tokens_data(&choice->tokens) + tokens_count(cached), choice->batched);
    Stream *stream = choice->stream;
    for (size_t i = 0; !choice_pending(choice) && !stream->failure; i++) {
        size_t row = choice->output + i;
        choice_advance(choice, scheduler->vocab, &scheduler->lexicon, logits[row]);
        const llama_token *picked =
            tokens_data(&choice->tokens) + tokens_count(&choice->tokens) - 1;
        if (i < choice->guessed && !stream->failure && !choice->finished &&
            *picked == scheduler->batch.token[row + 1] && stream->sink->has_credit(stream->sink)) {
            tokens_add(cached, picked, 1);
            berth_v1_Usage_set_guessed_tokens(stream->usage,
                                              berth_v1_Usage_guessed_tokens(stream->usage) + 1);
        }
    }
}

static void commit(Scheduler *scheduler)
{
    struct llama_context *context = scheduler->cache.pool.context;
    float *logits[BATCH_TOKENS];
    for (int32_t row = 0; row < scheduler->batch.n_tokens; row++) {
        logits[row] = scheduler->batch.logits[row] ? llama_get_logits_ith(context, row) : NULL;
    }
    Stream *streams[BATCH_TOKENS];
    int count = 0;
    EACH_CHOICE(scheduler, choice)
    {
        if (choice->batched && (!count || streams[count - 1] != choice->stream)) {
            streams[count++] = choice->stream;
        }
    }
    /* The device waits meanwhile. Streams share nothing, whereas one stream's choices do. */
#pragma omp parallel for schedule(dynamic) num_threads(llama_n_threads(context)) if (count > 1)
    for (int i = 0; i < count; i++) {
        for (size_t j = 0; j < streams[i]->choice_count; j++) {
            if (streams[i]->choices[j].batched) {
                advance(scheduler, &streams[i]->choices[j], logits);
            }
        }
    }
    EACH_CHOICE(scheduler, choice)
    {
        if (choice->guessed || choice->is_padded) {
            cache_drop_excess(&scheduler->cache, choice->slot);
        }
        if (choice->batched && tokens_count(&choice->slot->content.tokens) == choice->checkpoint) {
            cache_checkpoint(&scheduler->cache, choice->slot);
            choice->saved = choice->checkpoint;
        }
    }
}

void batch_fail(Scheduler *scheduler, const berth_error *why)
{
    EACH_CHOICE(scheduler, choice)
    {
        if (choice->batched) {
            cache_wipe(&scheduler->cache, choice->slot);
            stream_fail(choice->stream, why);
        }
    }
}

/* ggml's CPU backend asks between operations. */
static bool is_for_nobody(void *owner)
{
    const Scheduler *scheduler = owner;
    EACH_CHOICE(scheduler, choice)
    {
        if (choice->batched && !choice->stream->cancelled) {
            return false;
        }
    }
    return true;
}

BatchOutcome batch_run(Scheduler *scheduler)
{
    struct llama_context *context = scheduler->cache.pool.context;
    llama_set_abort_callback(context, is_for_nobody, scheduler);
    backend_begin(true); /* llama.cpp logs an abort as an error. */
    int32_t status = llama_decode(context, scheduler->batch);
    if (status == 0) {
        commit(scheduler);
    } else if (status == DECODE_ABORTED) {
        EACH_CHOICE(scheduler, choice)
        {
            if (choice->batched) {
                cache_drop_excess(&scheduler->cache, choice->slot);
            }
        }
    } else if (status != DECODE_NO_ROOM) {
        berth_error error;
        BERTH_FAIL(&error, ENGINE_FAILED, "llama.cpp failed to decode: %s", backend_cause());
        batch_fail(scheduler, &error);
    }
    return status == DECODE_NO_ROOM ? BATCH_HAS_NO_ROOM : BATCH_DONE;
}

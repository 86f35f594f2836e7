#include "drafter.h"

#include "sampler.h"

#include <math.h>
#include <sys/param.h>

/* Catching up on a prompt takes several steps, so that it does not stall the stream. */
enum { MOST_DRAFTED = 16, CATCH_UP_TOKENS = 128, STEPS_BETWEEN_TRIALS = 32 };

static const double USUAL_RATE = 0.8;
static const double USUAL_WEIGHT = 4;
static const double KEEP = 0.97;
static const float LEAST_CONFIDENCE = 0.3F;

void drafter_open(Drafter *drafter, const Setup *setup)
{
    if (setup->draft) {
        *drafter = (Drafter){
            .setup = setup->draft,
            .context = setup->draft_context,
            .token_cost = (double)llama_model_size(setup->draft->model) /
                          (double)llama_model_size(setup->model),
        };
    }
}

void drafter_close(Drafter *drafter)
{
    berth_buffer_free(&drafter->tokens);
    berth_buffer_free(&drafter->scope);
    berth_buffer_free(&drafter->last_guesses);
}

static void keep_score(Drafter *drafter, const Tokens *tokens)
{
    bool is_hit = true;
    for (size_t i = 0; is_hit && i < tokens_count(&drafter->last_guesses) &&
                       drafter->last_position + i < tokens_count(tokens);
         i++) {
        is_hit = tokens_data(tokens)[drafter->last_position + i] ==
                 tokens_data(&drafter->last_guesses)[i];
        drafter->hits = (drafter->hits * KEEP) + is_hit;
        drafter->trials = (drafter->trials * KEEP) + 1;
    }
    tokens_keep(&drafter->last_guesses, 0);
    drafter->last_position = tokens_count(tokens);
}

/* Where it has stopped paying, it still guesses now and then, to learn when it pays again. */
static size_t count_worthwhile(Drafter *drafter, Costs costs, size_t most)
{
    double rate = (drafter->hits + (USUAL_RATE * USUAL_WEIGHT)) / (drafter->trials + USUAL_WEIGHT);
    size_t best = 0;
    double best_speed = 1 / costs.plain;
    double expected = 1;
    for (size_t count = 1; count <= MIN(most, MOST_DRAFTED); count++) {
        expected += pow(rate, (double)count);
        double speed =
            expected / (costs.plain + ((double)count * (costs.each_guess + drafter->token_cost)));
        best = speed > best_speed ? count : best;
        best_speed = fmax(speed, best_speed);
    }
    drafter->idle_steps = best ? 0 : (drafter->idle_steps + 1) % STEPS_BETWEEN_TRIALS;
    return best || drafter->idle_steps ? best : MIN(most, 1);
}

static void rewind_to(Drafter *drafter, size_t length)
{
    llama_memory_seq_rm(llama_get_memory(drafter->context), 0, (llama_pos)length, -1);
    tokens_keep(&drafter->tokens, length);
}

/* It fails on a token beyond the draft's vocabulary. */
static bool feed(Drafter *drafter, const llama_token *tokens, size_t count)
{
    bool ok = llama_decode(drafter->context,
                           llama_batch_get_one((llama_token *)tokens, (int32_t)count)) == 0;
    tokens_add(&drafter->tokens, tokens, ok ? count : 0);
    return ok;
}

static bool catch_up(Drafter *drafter, upb_StringView scope, const Tokens *tokens)
{
    bool is_same_scope =
        upb_StringView_IsEqual(scope, (upb_StringView){drafter->scope.data, drafter->scope.size});
    size_t count = tokens_count(tokens);
    size_t kept = is_same_scope ? MIN(tokens_shared(&drafter->tokens, tokens), count - 1) : 0;
    rewind_to(drafter, kept);
    drafter->scope.size = 0;
    berth_buffer_add(&drafter->scope, scope.data, scope.size);
    return feed(drafter, tokens_data(tokens) + kept, MIN(count - kept, CATCH_UP_TOKENS)) &&
           count - kept <= CATCH_UP_TOKENS;
}

size_t drafter_guess(Drafter *drafter, upb_StringView scope, const Tokens *tokens, Costs costs,
                     size_t most, llama_token *out)
{
    if (!drafter->setup || tokens_count(tokens) + MOST_DRAFTED > llama_n_ctx(drafter->context)) {
        return 0;
    }
    keep_score(drafter, tokens);
    size_t wanted = count_worthwhile(drafter, costs, most);
    size_t size = drafter->setup->shared_vocabulary;
    size_t count = 0;
    for (bool goes_on = wanted && catch_up(drafter, scope, tokens); goes_on;) {
        const float *logits = llama_get_logits_ith(drafter->context, -1);
        llama_token_data best;
        if (!logits_top(logits, size, 1, &best)) {
            break;
        }
        out[count++] = best.id;
        goes_on = count < wanted &&
                  expf(best.logit - logits_normalizer(logits, size)) >= LEAST_CONFIDENCE &&
                  feed(drafter, &best.id, 1);
    }
    tokens_add(&drafter->last_guesses, out, count);
    return count;
}

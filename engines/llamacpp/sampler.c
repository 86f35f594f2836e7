#include "sampler.h"

#include <math.h>
#include <stdlib.h>

/* Up to here, one pass that keeps the best few beats building and sorting every candidate. */
enum { FEW_CANDIDATES = 256, BLOCK = 32 };

static float from_file(const struct llama_model *model, enum llama_model_meta_key key, float usual)
{
    char text[32];
    bool found =
        llama_model_meta_val_str(model, llama_model_meta_key_str(key), text, sizeof text) > 0;
    return found ? strtof(text, NULL) : usual;
}

void lexicon_open(Lexicon *lexicon, const struct llama_model *model)
{
    const struct llama_vocab *vocab = llama_model_get_vocab(model);
    *lexicon = (Lexicon){
        .size = llama_vocab_n_tokens(vocab),
        .temperature = from_file(model, LLAMA_MODEL_META_KEY_SAMPLING_TEMP, 0.8F),
        .top_p = from_file(model, LLAMA_MODEL_META_KEY_SAMPLING_TOP_P, 0.95F),
        .min_p = from_file(model, LLAMA_MODEL_META_KEY_SAMPLING_MIN_P, 0),
        .top_k = (uint32_t)fmaxf(from_file(model, LLAMA_MODEL_META_KEY_SAMPLING_TOP_K, 40), 0),
    };
    for (llama_token token = 0; (size_t)token < lexicon->size; token++) {
        if (llama_vocab_is_eog(vocab, token)) {
            tokens_add(&lexicon->endings, &token, 1);
        }
    }
    int32_t count = 0;
    const llama_token *suppressed = llama_vocab_get_suppress_tokens(vocab, &count);
    tokens_add(&lexicon->suppressed, suppressed, count);
}

void lexicon_close(Lexicon *lexicon)
{
    berth_buffer_free(&lexicon->endings);
    berth_buffer_free(&lexicon->suppressed);
}

/* SplitMix64's finaliser. */
static uint64_t scramble(uint64_t value)
{
    value += 0x9E3779B97F4A7C15;
    value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9;
    value = (value ^ (value >> 27)) * 0x94D049BB133111EB;
    return value ^ (value >> 31);
}

#define OPTION(name) \
    (berth_v1_Sampling_has_##name(options) ? berth_v1_Sampling_##name(options) : lexicon->name)

void sampler_open(Sampler *sampler, const Lexicon *lexicon, const berth_v1_Sampling *options,
                  uint32_t choice, bool never_ends)
{
    *sampler = (Sampler){
        .options = options,
        .chain = llama_sampler_chain_init(llama_sampler_chain_default_params()),
        .top_k = OPTION(temperature) > 0 ? OPTION(top_k) : 1,
        .stream = scramble(scramble(berth_v1_Sampling_seed(options)) + choice),
        .never_ends = never_ends,
    };
    if (sampler->top_k > FEW_CANDIDATES && sampler->top_k < lexicon->size) {
        llama_sampler_chain_add(sampler->chain, llama_sampler_init_top_k((int32_t)sampler->top_k));
    }
    llama_sampler_chain_add(sampler->chain, llama_sampler_init_top_p(OPTION(top_p), 1));
    llama_sampler_chain_add(sampler->chain, llama_sampler_init_min_p(OPTION(min_p), 1));
    /* Dividing by less would overflow, and picks the likeliest token all the same. */
    llama_sampler_chain_add(sampler->chain,
                            llama_sampler_init_temp(fmaxf(OPTION(temperature), 1e-6F)));
    if (berth_v1_Sampling_presence_penalty(options) != 0 ||
        berth_v1_Sampling_frequency_penalty(options) != 0 ||
        berth_v1_Sampling_has_repeat_penalty(options)) {
        sampler->counts = berth_alloc(lexicon->size, sizeof *sampler->counts);
    }
}

void sampler_close(Sampler *sampler)
{
    llama_sampler_free(sampler->chain);
    free(sampler->counts);
    berth_buffer_free(&sampler->seen);
}

void sampler_accept(Sampler *sampler, llama_token token)
{
    if (sampler->counts && sampler->counts[token]++ == 0) {
        tokens_add(&sampler->seen, &token, 1);
    }
}

static void forbid(float *logits, const Tokens *tokens)
{
    for (size_t i = 0; i < tokens_count(tokens); i++) {
        logits[tokens_data(tokens)[i]] = -INFINITY;
    }
}

/* Touches only the tokens concerned, where llama.cpp's samplers would visit the vocabulary. */
static void adjust(const Sampler *sampler, const Lexicon *lexicon, float *logits)
{
    const berth_v1_Sampling *options = sampler->options;
    float repeat = berth_v1_Sampling_has_repeat_penalty(options)
                       ? berth_v1_Sampling_repeat_penalty(options)
                       : 1;
    for (size_t i = 0; i < tokens_count(&sampler->seen); i++) {
        llama_token token = tokens_data(&sampler->seen)[i];
        logits[token] = logits[token] > 0 ? logits[token] / repeat : logits[token] * repeat;
        logits[token] -=
            berth_v1_Sampling_presence_penalty(options) +
            (berth_v1_Sampling_frequency_penalty(options) * (float)sampler->counts[token]);
    }
    size_t count = 0;
    const berth_v1_LogitBias *const *biases = berth_v1_Sampling_logit_bias(options, &count);
    for (size_t i = 0; i < count; i++) {
        logits[berth_v1_LogitBias_token(biases[i])] += berth_v1_LogitBias_bias(biases[i]);
    }
    forbid(logits, &lexicon->suppressed);
    if (sampler->never_ends) {
        forbid(logits, &lexicon->endings);
    }
}

/* With no branch, so that the compiler makes vector code of it. */
static bool block_exceeds(const float *logits, float bar)
{
    int above = 0;
    for (size_t i = 0; i < BLOCK; i++) {
        above |= logits[i] > bar;
    }
    return above;
}

size_t logits_top(const float *logits, size_t size, size_t most, llama_token_data *out)
{
    size_t count = 0;
    float bar = -INFINITY;
    for (size_t token = 0; token < size && most; token++) {
        if (token % BLOCK == 0 && token + BLOCK <= size && !block_exceeds(logits + token, bar)) {
            token += BLOCK - 1;
        } else if (logits[token] > bar) {
            size_t at = count < most ? count++ : most - 1;
            for (; at > 0 && out[at - 1].logit < logits[token]; at--) {
                out[at] = out[at - 1];
            }
            out[at] = (llama_token_data){.id = (llama_token)token, .logit = logits[token]};
            bar = count == most ? out[most - 1].logit : bar;
        }
    }
    return count;
}

float logits_normalizer(const float *logits, size_t size)
{
    llama_token_data best = {0};
    logits_top(logits, size, 1, &best);
    double sum = 0;
    for (size_t token = 0; token < size; token++) {
        sum += expf(logits[token] - best.logit);
    }
    return best.logit + (float)log(sum);
}

/* The Gumbel-max trick: each candidate gets noise of its own, and the highest sum wins. Logits vary
 * slightly with the batch that they were in, and this way that rarely changes the pick. */
static llama_token draw(const llama_token_data_array *candidates, uint64_t seed)
{
    static const double MOST_NOISE = 37.5; /* For the largest `uniform` below. */
    llama_token winner = LLAMA_TOKEN_NULL;
    double best = -INFINITY;
    for (size_t i = 0; i < candidates->size; i++) {
        const llama_token_data *candidate = &candidates->data[i];
        if (candidate->logit + MOST_NOISE > best) {
            double uniform = ((double)(scramble(seed + candidate->id) >> 12) + 0.5) * 0x1p-52;
            double score = candidate->logit - log(-log(uniform));
            winner = score > best ? candidate->id : winner;
            best = fmax(score, best);
        }
    }
    return winner;
}

llama_token sampler_pick(const Sampler *sampler, const Lexicon *lexicon, float *logits,
                         size_t position)
{
    adjust(sampler, lexicon, logits);
    llama_token_data few[FEW_CANDIDATES];
    bool takes_few = sampler->top_k && sampler->top_k <= FEW_CANDIDATES;
    llama_token_data_array candidates = {
        .data = takes_few ? few : berth_realloc(NULL, lexicon->size, sizeof *few), .selected = -1};
    if (takes_few) {
        candidates.size = logits_top(logits, lexicon->size, sampler->top_k, candidates.data);
        candidates.sorted = true;
    } else {
        for (size_t token = 0; token < lexicon->size; token++) {
            if (logits[token] > -INFINITY) {
                candidates.data[candidates.size++] =
                    (llama_token_data){.id = (llama_token)token, .logit = logits[token]};
            }
        }
    }
    if (candidates.size > 1) {
        llama_sampler_apply(sampler->chain, &candidates);
    }
    llama_token token = draw(&candidates, scramble(sampler->stream + position));
    if (!takes_few) {
        free(candidates.data);
    }
    return token;
}

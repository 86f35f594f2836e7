/* Picks tokens. The random number for a token depends only on the seed, the choice and the
 * token's position, so a generation resumes anywhere with no state but its tokens. */
#pragma once

#include "tokens.h"

/* What all of one model's samplers share. */
typedef struct {
    size_t size; /* Of the vocabulary. */
    Tokens endings;
    Tokens suppressed;
    float temperature;
    float top_p;
    float min_p;
    uint32_t top_k;
} Lexicon;

void lexicon_open(Lexicon *lexicon, const struct llama_model *model);
void lexicon_close(Lexicon *lexicon);

typedef struct {
    const berth_v1_Sampling *options;
    struct llama_sampler *chain;
    uint32_t top_k;
    uint64_t stream; /* Of random numbers. */
    bool never_ends;
    uint32_t *counts; /* For each token. NULL if there are no penalties. */
    Tokens seen;      /* Those whose count is not zero. */
} Sampler;

/* `options` must have a seed, and outlive the sampler. */
void sampler_open(Sampler *sampler, const Lexicon *lexicon, const berth_v1_Sampling *options,
                  uint32_t choice, bool never_ends);
void sampler_close(Sampler *sampler);

/* Changes the logits. LLAMA_TOKEN_NULL if none of them is a number. */
llama_token sampler_pick(const Sampler *sampler, const Lexicon *lexicon, float *logits,
                         size_t position);
void sampler_accept(Sampler *sampler, llama_token token);

/* Writes the `most` highest logits to `out`, highest first, in one pass. Returns how many. */
size_t logits_top(const float *logits, size_t size, size_t most, llama_token_data *out);
/* What to take from a logit to get its log-probability. */
float logits_normalizer(const float *logits, size_t size);

/* Guesses with a smaller model of the same vocabulary, for a stream that runs alone and where the
 * prompt's own n-grams have nothing to offer. It belongs to the decode thread. */
#pragma once

#include "guesser.h"
#include "setup.h"

typedef struct {
    const Setup *setup; /* The draft's own. NULL if there is none. */
    struct llama_context *context;
    double token_cost; /* In the unit of Costs. */
    Tokens tokens;     /* What its cache holds. */
    berth_buffer scope;
    Tokens last_guesses;
    size_t last_position;
    double hits;
    double trials;
    unsigned idle_steps;
} Drafter;

void drafter_open(Drafter *drafter, const Setup *setup);
void drafter_close(Drafter *drafter);

/* Writes up to `most` guesses, and returns how many. */
size_t drafter_guess(Drafter *drafter, upb_StringView scope, const Tokens *tokens, Costs costs,
                     size_t most, llama_token *out);

/* Guesses an answer's next tokens from where its last few have occurred before, in the prompt or
 * in the answer. It keeps score on every token, guessed or not, so backing off costs nothing. What
 * it guesses depends on the tokens alone. All zeros is a guesser that has seen nothing. */
#pragma once

#include "tokens.h"

enum { MOST_GUESSES = 63, MATCH_CLASSES = 6 };

typedef struct {
    size_t source; /* Of the token that followed the earlier occurrence. */
    size_t match;  /* The length of that occurrence. 0 if there is none. */
    float hits[MATCH_CLASSES];
    float trials[MATCH_CLASSES];
} Guesser;

/* Call it with each of the answer's tokens, once that is the last of `tokens`. */
void guesser_observe(Guesser *guesser, const Tokens *tokens);

/* What a step costs one stream, in any unit. */
typedef struct {
    double plain;
    double each_guess;
    double full_batch; /* With MOST_GUESSES, for which a device may have a quicker kernel. */
} Costs;

/* Writes as many guesses, up to `most`, as promise the most tokens for the time. Returns how many.
 */
size_t guesser_guess(const Guesser *guesser, const Tokens *tokens, Costs costs, size_t most,
                     llama_token *out);

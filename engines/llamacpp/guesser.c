#include "guesser.h"

#include <sys/param.h>

enum { LEAST_MATCH = 2, LONGEST_COMPARED = 64, SEARCHED_TOKENS = 32768 };

/* How often the next token follows a match of 2, 4, 8, ... tokens, until the answer shows better.
 */
static const float USUAL_RATES[MATCH_CLASSES] = {0.25F, 0.4F, 0.6F, 0.8F, 0.93F, 0.97F};
static const float USUAL_WEIGHTS[MATCH_CLASSES] = {4, 4, 4, 4, 8, 16};
static const float KEEP = 0.995F;
/* A guess must promise clearly more than a plain step, since the costs are rough. */
static const double LEAST_GAIN = 1.1;

static size_t class_of(size_t match)
{
    size_t class = 0;
    while (class + 1 < MATCH_CLASSES && match >= (size_t)LEAST_MATCH << (class + 1)) {
        class++;
    }
    return class;
}

static double rate_of(const Guesser *guesser, size_t match)
{
    size_t class = class_of(match);
    return (guesser->hits[class] + (USUAL_RATES[class] * USUAL_WEIGHTS[class])) /
           (guesser->trials[class] + USUAL_WEIGHTS[class]);
}

/* The longest match; of equal ones, the nearest to where the copying left off, or else the last. */
static void search(Guesser *guesser, const llama_token *tokens, size_t count)
{
    size_t left_off = guesser->source ? guesser->source : count;
    size_t best_distance = SIZE_MAX;
    guesser->match = 0;
    for (size_t end = count - 1; end >= LEAST_MATCH && end + SEARCHED_TOKENS > count; end--) {
        if (tokens[end - 1] != tokens[count - 1]) {
            continue;
        }
        size_t match = 1;
        while (match < MIN(end, LONGEST_COMPARED) &&
               tokens[end - 1 - match] == tokens[count - 1 - match]) {
            match++;
        }
        size_t distance = MAX(end, left_off) - MIN(end, left_off);
        if (match >= MAX(guesser->match, LEAST_MATCH) &&
            (match > guesser->match || distance < best_distance)) {
            guesser->source = end;
            guesser->match = match;
            best_distance = distance;
        }
    }
}

void guesser_observe(Guesser *guesser, const Tokens *tokens)
{
    const llama_token *all = tokens_data(tokens);
    size_t count = tokens_count(tokens);
    bool is_hit = guesser->match && all[guesser->source] == all[count - 1];
    if (guesser->match) {
        size_t class = class_of(guesser->match);
        guesser->hits[class] = (guesser->hits[class] * KEEP) + (float)is_hit;
        guesser->trials[class] = (guesser->trials[class] * KEEP) + 1;
    }
    /* A match that goes on stays the longest. */
    if (is_hit) {
        guesser->source++;
        guesser->match++;
    } else {
        search(guesser, all, count);
    }
}

size_t guesser_guess(const Guesser *guesser, const Tokens *tokens, Costs costs, size_t most,
                     llama_token *out)
{
    size_t best = 0;
    double best_speed = LEAST_GAIN / costs.plain;
    double chance = 1;
    double expected = 1;
    size_t count = tokens_count(tokens);
    for (size_t i = 0; guesser->match && i < MIN(most, MOST_GUESSES); i++) {
        /* A match that runs into the guesses is a text that repeats itself. */
        size_t from = guesser->source + i;
        out[i] = from < count ? tokens_data(tokens)[from] : out[from - count];
        chance *= rate_of(guesser, guesser->match + i);
        expected += chance;
        double cost = i + 1 == MOST_GUESSES ? costs.full_batch
                                            : costs.plain + ((double)(i + 1) * costs.each_guess);
        if (expected / cost > best_speed) {
            best = i + 1;
            best_speed = expected / cost;
        }
    }
    return best;
}

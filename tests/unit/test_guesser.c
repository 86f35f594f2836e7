#include "../../engines/llamacpp/guesser.h"

#include <cmocka.h>
#include <stdlib.h>

enum { LENGTH = 600 };

static const Costs CPU = {.plain = 1.3, .each_guess = 0.5, .full_batch = 16};

/* Goes through the answer as the scheduler would, and returns how many times quicker that is. */
static double speed_up(const llama_token *prompt, const llama_token *answer)
{
    Tokens tokens = {0};
    Guesser guesser = {0};
    tokens_add(&tokens, prompt, LENGTH);
    double cost = 0;
    for (size_t at = 0; at < LENGTH;) {
        llama_token guesses[MOST_GUESSES];
        size_t count = guesser_guess(&guesser, &tokens, CPU, LENGTH - at - 1, guesses);
        cost +=
            count == MOST_GUESSES ? CPU.full_batch : CPU.plain + ((double)count * CPU.each_guess);
        bool goes_on = true;
        for (size_t i = 0; goes_on; i++, at++) {
            goes_on = i < count && guesses[i] == answer[at];
            tokens_add(&tokens, &answer[at], 1);
            guesser_observe(&guesser, &tokens);
        }
    }
    berth_buffer_free(&tokens);
    return (double)LENGTH * CPU.plain / cost;
}

static void fill(llama_token *tokens, int vocabulary, unsigned *seed)
{
    for (size_t i = 0; i < LENGTH; i++) {
        tokens[i] = rand_r(seed) % vocabulary;
    }
}

static void a_copy_with_small_changes_is_guessed(void **state)
{
    for (unsigned seed = 1, round = 0; round < 20; round++) {
        llama_token prompt[LENGTH];
        llama_token answer[LENGTH];
        fill(prompt, 100, &seed);
        for (size_t i = 0; i < LENGTH; i++) {
            answer[i] = i % 150 == 149 ? 100 : prompt[i];
        }
        assert_true(speed_up(prompt, answer) > 2);
    }
}

/* The smaller the vocabulary, the more matches there are that lead nowhere. */
static void it_backs_off_where_matches_mislead(void **state)
{
    for (unsigned seed = 1, vocabulary = 2; vocabulary < 2000; vocabulary *= 2) {
        llama_token prompt[LENGTH];
        llama_token answer[LENGTH];
        fill(prompt, (int)vocabulary, &seed);
        fill(answer, (int)vocabulary, &seed);
        assert_true(speed_up(prompt, answer) > 0.97);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copy_with_small_changes_is_guessed),
        cmocka_unit_test(it_backs_off_where_matches_mislead),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

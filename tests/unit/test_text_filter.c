/* However a text is cut into pieces, what comes out is whole characters, and the same. */
#include "../../engines/llamacpp/text_filter.h"

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>
#include <utf8_range.h>

static const char *const PARTS[] = {"a", "b", "ab", "\xC3\xA9", "\xF0\x9F\x98\x80",
                                    /* The rest are not UTF-8 by themselves. */
                                    "\xF0\x9F", "\x80", "\xED\xA0\x80", "\xC0\xAF", "\xF4\x90"};
enum { VALID_PARTS = 5, ALL_PARTS = sizeof PARTS / sizeof PARTS[0], ROUNDS = 20000 };

static size_t below(unsigned *seed, size_t limit)
{
    return (size_t)rand_r(seed) % limit;
}

static berth_buffer random_text(unsigned *seed, size_t most_parts, size_t choices)
{
    berth_buffer text = {0};
    berth_buffer_add_text(&text, PARTS[below(seed, choices)]);
    for (size_t left = below(seed, most_parts); left; left--) {
        berth_buffer_add_text(&text, PARTS[below(seed, choices)]);
    }
    return text;
}

static void any_cutting_gives_the_text_before_the_stop(void **state)
{
    unsigned seed = 1;
    size_t stopped_count = 0;
    for (int round = 0; round < ROUNDS; round++) {
        berth_buffer text = random_text(&seed, 16, round % 2 ? ALL_PARTS : VALID_PARTS);
        berth_buffer stop = random_text(&seed, 3, VALID_PARTS);
        berth_buffer expected = {0};
        berth_utf8_mend(&expected, berth_text(text.data));
        assert_true(round % 2 || strcmp(expected.data, text.data) == 0);
        char *found = strstr(expected.data, stop.data);
        if (found) {
            *found = '\0';
        }

        upb_StringView stops[] = {berth_text(stop.data)};
        TextFilter filter = {.stops = stops, .stop_count = 1};
        berth_buffer out = {0};
        bool stopped = false;
        for (size_t at = 0; at < text.size && !stopped;) {
            size_t size = 1 + below(&seed, text.size - at < 5 ? text.size - at : 5);
            stopped = text_filter_push(&filter, (upb_StringView){text.data + at, size}, &out);
            assert_true(utf8_range_IsValid(out.data, out.size));
            at += size;
        }
        text_filter_flush(&filter, &out);
        assert_string_equal(out.data, expected.data);
        assert_int_equal(stopped, found != NULL);
        stopped_count += stopped;

        text_filter_free(&filter);
        berth_buffer *buffers[] = {&text, &stop, &expected, &out};
        for (size_t i = 0; i < 4; i++) {
            berth_buffer_free(buffers[i]);
        }
    }
    assert_uint_in_range(stopped_count, ROUNDS / 10, ROUNDS - (ROUNDS / 10));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_cutting_gives_the_text_before_the_stop)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

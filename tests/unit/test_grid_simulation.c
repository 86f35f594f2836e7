/* Small runs of bench/simulation: the real placement, over engines that batch and cache. */
#include "grid/announcer.h"
#include "simulation.h"

#include <cmocka.h>

static Findings run(size_t nodes, uint64_t seed, unsigned conversations_per_speed, double seconds)
{
    Findings found = simulate(&(Scenario){nodes, seed, seconds, conversations_per_speed});
    assert_int_equal(found.reservations_left, 0);
    assert_true(found.marks_agree);
    return found;
}

static void a_seed_gives_one_outcome(void **state)
{
    Findings first = run(4, 1, 3, 60);
    Findings again = run(4, 1, 3, 60);
    assert_memory_equal(first.turns_by_speed, again.turns_by_speed, sizeof first.turns_by_speed);
    assert_true(first.first_token_p90_seconds == again.first_token_p90_seconds);
    assert_true(first.sent_bytes_per_second != run(4, 2, 3, 60).sent_bytes_per_second);
}

static void a_quiet_grid_uses_its_fastest_node_most(void **state)
{
    Findings found = run(4, 1, 1, 300);
    assert_true(found.turns_by_speed[FASTEST] > found.turns * 2 / 3);
    assert_int_equal(found.longest_queue, 0);
}

/* A choice that heeds only the request's own time fails this: conversations chase the fast nodes,
 * and push each other out of the caches there. */
static void a_busy_grid_keeps_conversations_with_their_caches(void **state)
{
    for (uint64_t seed = 1; seed <= 3; seed++) {
        Findings found = run(8, seed, 6, 150);
        assert_true(found.cached_share > 0.85);
        assert_true(found.first_token_p90_seconds < 1.5);
        assert_true(found.turns_by_speed[FASTEST] > found.turns_by_speed[1]);
        assert_true(found.turns_by_speed[1] > found.turns / 10);
    }
}

static void a_larger_grid_announces_less_often(void **state)
{
    enum { NODES = 300 };
    Findings found = run(NODES, 1, 1, 9);
    assert_true(found.announcements_per_second >= 0.9 * 1000 / (double)HEARTBEAT_MS);
    assert_true(found.announcements_per_second * (double)announcer_pause_ms(NODES - 1) <= 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_seed_gives_one_outcome),
        cmocka_unit_test(a_quiet_grid_uses_its_fastest_node_most),
        cmocka_unit_test(a_busy_grid_keeps_conversations_with_their_caches),
        cmocka_unit_test(a_larger_grid_announces_less_often),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

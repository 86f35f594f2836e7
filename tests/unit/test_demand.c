#include "node/demand.h"

#include <cmocka.h>

static void a_turn_replaces_the_one_before_it(void **state)
{
    Demand demand = {0};
    assert_true(demand_note(&demand, berth_text("sys.one."), 100, 1) == 0);
    assert_true(demand_note(&demand, berth_text("sys.two."), 100, 2) == 0);
    assert_true(demand_note(&demand, berth_text(""), 100, 3) == 0);
    assert_true(demand_note(&demand, berth_text("sys.one.more"), 300, 6) == 5);
    assert_int_equal(demand.count, 2);
    /* All of the one, and half of the other, which has been silent for a usual gap. */
    assert_true(demand_share(&demand, 1000, 4, 6) == 0.35);
    assert_true(demand_share(&demand, 200, 4, 6) == 1);
    assert_true(demand_share(&demand, 1000, 0, 6) == 0);
    assert_true(demand_share(&demand, 0, 4, 6) == 0);
}

static void the_oldest_are_forgotten(void **state)
{
    Demand demand = {0};
    for (uint32_t mark = 0; mark <= MOST_VISITS; mark++) {
        demand_note(&demand, (upb_StringView){(const char *)&mark, sizeof mark}, 1, 1);
    }
    assert_int_equal(demand.count, MOST_VISITS);
    assert_int_equal(demand.visits[MOST_VISITS - 1].last_mark, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_turn_replaces_the_one_before_it),
        cmocka_unit_test(the_oldest_are_forgotten),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

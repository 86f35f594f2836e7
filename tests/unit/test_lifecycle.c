/* Single steps of the lifecycle, and the tiers of pressure. */
#include "base/list.h"
#include "node/lifecycle.h"
#include "node/pressure.h"

#include <cmocka.h>

#define ON(pool, gib) .reserved.bytes[pool] = ((gib) * GIB)
#define READY(gib, used) STATE(READY), ON(1, gib), .since = (used)
#define QUEUED(gib, asked) STATE(QUEUED), ON(1, gib), .since = (asked), .work = 1
#define TIER(name) berth_v1_PRESSURE_##name

enum { NOW = 10000, LATELY = NOW - 1, LONG_AGO = NOW - PATIENCE_MS };

/* Two GPUs of 10 GiB, and places for three models. */
static void single_steps(void **state)
{
    const struct {
        Tenant tenants[4];
        Action action;
        berth_v1_Pressure pressure;
        bool stale;
    } rows[] = {
        {{{READY(4, 1)}, {QUEUED(6, NOW)}}, {ACTION_LOAD, 1}},
        {{{READY(4, 1)}, {QUEUED(6, NOW)}}, {ACTION_MEASURE}, .stale = true},
        {{{STATE(LOADING), ON(1, 5)}, {QUEUED(6, LONG_AGO)}}, {ACTION_WAIT}},
        {{{READY(3, 2)}, {READY(3, 1)}, {QUEUED(6, NOW)}}, {ACTION_UNLOAD, 1}},
        /* Not the oldest, if that is busy, kept, or on another GPU. */
        {{{READY(3, 1), .work = 1}, {READY(3, 2)}, {QUEUED(6, NOW)}}, {ACTION_UNLOAD, 1}},
        {{{READY(3, 1), .kept = true}, {READY(3, 2)}, {QUEUED(6, NOW)}}, {ACTION_UNLOAD, 1}},
        {{{STATE(READY), ON(2, 9)}, {READY(5, 2)}, {QUEUED(6, NOW)}}, {ACTION_UNLOAD, 1}},
        {{{READY(1, 3)}, {READY(1, 1)}, {READY(1, 2)}, {QUEUED(1, NOW)}}, {ACTION_UNLOAD, 1}},
        {{{READY(1, 3), .kept = true}, {READY(1, 1)}, {READY(1, 2)}, {QUEUED(1, NOW)}},
         {ACTION_LOAD, 3}},
        {{{READY(5, 1), .work = 1}, {QUEUED(6, LATELY)}},
         {ACTION_WAIT, .wake_at = LATELY + PATIENCE_MS}},
        {{{READY(5, 1), .work = 1}, {QUEUED(6, LONG_AGO)}}, {ACTION_RETIRE, 0}},
        /* One that would fit does not pass one that asked first. */
        {{{READY(5, 1), .work = 1, .retiring = true}, {QUEUED(1, NOW)}, {QUEUED(6, LONG_AGO)}},
         {ACTION_WAIT}},
        {{{READY(5, 1), .kept = true}, {QUEUED(6, NOW)}}, {ACTION_REPLAN, 1}},
        {{{READY(1, LATELY), .idle_ms = 2}}, {ACTION_WAIT, .wake_at = NOW + 1}},
        {{{READY(1, LATELY), .idle_ms = 1}}, {ACTION_UNLOAD, 0}},
        {{{READY(1, 1), .idle_ms = 1, .work = 1}}, {ACTION_WAIT}},
        {{{READY(1, 1)}}, {ACTION_WAIT}, TIER(ELEVATED)},
        {{{READY(1, 1), .kept = true}, {READY(1, 2)}}, {ACTION_UNLOAD, 1}, TIER(HIGH)},
        {{{READY(1, 1), .kept = true}}, {ACTION_UNLOAD, 0}, TIER(HIGH)},
        {{{READY(1, 1)}}, {ACTION_MEASURE}, TIER(HIGH), .stale = true},
        {{{READY(1, 1), .work = 1}, {STATE(READY), ON(2, 1)}}, {ACTION_WAIT}, TIER(CRITICAL)},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const berth_v1_Pressure pressure[POOLS] = {[1] = rows[i].pressure};
        Action action = lifecycle_step(&(Snapshot){
            .tenants = rows[i].tenants,
            .count = COUNT_OF(rows[i].tenants),
            .max_loaded = 3,
            .capacity.bytes = {0, 10 * GIB, 10 * GIB},
            .is_fresh = !rows[i].stale,
            .pressure = pressure,
            .now = NOW,
        });
        Action wanted = rows[i].action;
        if (action.type != wanted.type || action.tenant != wanted.tenant ||
            action.wake_at != wanted.wake_at) {
            fail_msg("row %zu: action %d on tenant %zu", i, action.type, action.tenant);
        }
    }
}

/* On a card of 16 GiB. */
static void pressure_tiers(void **state)
{
    const struct {
        berth_v1_Pressure before;
        uint32_t expected_mib;
        uint32_t free_mib;
        berth_v1_Pressure after;
    } rows[] = {
        {TIER(NORMAL), 8192, 1024, TIER(NORMAL)},
        {TIER(NORMAL), 8192, 1023, TIER(ELEVATED)},
        {TIER(NORMAL), 8192, 511, TIER(HIGH)},
        {TIER(NORMAL), 8192, 255, TIER(CRITICAL)},
        /* A tier ends a quarter above its start. */
        {TIER(CRITICAL), 8192, 319, TIER(CRITICAL)},
        {TIER(CRITICAL), 8192, 320, TIER(HIGH)},
        {TIER(HIGH), 8192, 639, TIER(HIGH)},
        {TIER(CRITICAL), 8192, 1279, TIER(ELEVATED)},
        {TIER(CRITICAL), 8192, 1280, TIER(NORMAL)},
        /* A card that is full by plan. */
        {TIER(NORMAL), 256, 0, TIER(NORMAL)},
        {TIER(NORMAL), 1000, 500, TIER(NORMAL)},
        {TIER(NORMAL), 1000, 100, TIER(CRITICAL)},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        assert_int_equal(pressure_next(rows[i].before, 16 * GIB, rows[i].expected_mib * MIB,
                                       rows[i].free_mib * MIB),
                         rows[i].after);
    }
    /* A card whose driver is down. */
    assert_int_equal(pressure_next(TIER(NORMAL), 0, UINT64_MAX, 0), TIER(NORMAL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(single_steps),
        cmocka_unit_test(pressure_tiers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

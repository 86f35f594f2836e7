/* Plays the node's part around lifecycle_step(), in seeded worlds. As in the node, the step is
 * asked only when something happened or it asked to be woken, so a lost wake-up is a deadlock. */
#include "node/lifecycle.h"
#include "node/pressure.h"

#include <cmocka.h>
#include <string.h>
#include <sys/param.h>

enum {
    SEEDS = 150,
    MODELS = 6,
    PLACES = 48,
    USED_POOLS = 3,
    TICK_MS = 50,
    BUSY_MS = 240000, /* Then requests stop, and all must drain. */
    LONG_WORK_MS = 6000,
    LOAD_MS = 1000,
    /* Each model ahead in the queue may have to outwait the patience, the longest work, a load
     * and the unloads. */
    LONGEST_WAIT_MS = MODELS * (PATIENCE_MS + LONG_WORK_MS + (2 * LOAD_MS)),
};
#define POOL_BYTES (16 * GIB)
#define GONE STATE(UNSPECIFIED)

typedef struct {
    size_t model;
    uint64_t work_ms; /* The longest of the requests that wait for the load. */
    uint64_t until;   /* The end of the load, the work or the unload. */
} Place;

static struct {
    uint64_t seed;
    uint64_t random;
    uint64_t now;
    uint64_t wake_at;
    bool changed;
    Tenant models[MODELS];
    Tenant tenants[PLACES];
    Place places[PLACES];
    Amounts foreign;
    Amounts capacity; /* As last read. */
    bool is_fresh;
    berth_v1_Pressure pressure[POOLS];
    size_t max_loaded;
} world;
static size_t actions[ACTION_REPLAN + 1];

#define REQUIRE(condition)                                                                   \
    if (!(condition)) {                                                                      \
        fail_msg("seed %zu, %zu ms: %s", (size_t)world.seed, (size_t)world.now, #condition); \
    }

static uint64_t below(uint64_t limit)
{
    world.random = (world.random * 6364136223846793005) + 1442695040888963407;
    return (world.random >> 24) % limit;
}

static uint64_t held(size_t pool, bool only_kept)
{
    uint64_t sum = 0;
    for (const Tenant *tenant = world.tenants; tenant < world.tenants + PLACES; tenant++) {
        bool counts = !only_kept || (tenant->kept && !tenant->retiring);
        sum += counts && tenant->state >= STATE(LOADING) ? tenant->reserved.bytes[pool] : 0;
    }
    return sum;
}

static bool any_is(berth_v1_ModelState state)
{
    bool found = false;
    for (size_t i = 0; i < PLACES; i++) {
        found |= world.tenants[i].state == state;
    }
    return found;
}

static void measure(void)
{
    world.is_fresh = !any_is(STATE(LOADING)) && !any_is(STATE(UNLOADING));
    for (size_t pool = 0; pool < USED_POOLS; pool++) {
        uint64_t capacity = POOL_BYTES - world.foreign.bytes[pool];
        world.capacity.bytes[pool] = world.is_fresh ? capacity : world.capacity.bytes[pool];
        world.pressure[pool] = pressure_next(world.pressure[pool], POOL_BYTES, UINT64_MAX,
                                             capacity - MIN(capacity, held(pool, false)));
    }
    world.changed = true;
}

static void enter(size_t i, berth_v1_ModelState state, uint64_t for_ms)
{
    world.tenants[i].state = state;
    world.places[i].until = world.now + for_ms;
    world.is_fresh = false;
    world.changed = true;
}

static void arrive(size_t model, uint64_t work_ms)
{
    size_t at = PLACES;
    for (size_t i = PLACES; i-- > 0;) {
        const Tenant *tenant = &world.tenants[i];
        if (tenant->state != GONE && !tenant->retiring && world.places[i].model == model) {
            at = i;
            break;
        }
        at = tenant->state == GONE ? i : at;
    }
    REQUIRE(at < PLACES)
    Tenant *tenant = &world.tenants[at];
    Place *place = &world.places[at];
    if (tenant->state == GONE) {
        *tenant = world.models[model];
        tenant->since = world.now;
        *place = (Place){.model = model};
    }
    tenant->work++;
    place->work_ms = MAX(place->work_ms, work_ms);
    if (tenant->state == STATE(READY)) {
        place->until = MAX(place->until, world.now + work_ms);
    }
    world.changed = true;
}

static void check_load(size_t loaded)
{
    size_t count = 0;
    for (const Tenant *other = world.tenants; other < world.tenants + PLACES; other++) {
        count += other->state >= STATE(LOADING) && !other->kept;
        REQUIRE(other->state != STATE(QUEUED) || other->since >= world.tenants[loaded].since)
    }
    REQUIRE(count <= world.max_loaded)
    for (size_t pool = 0; pool < USED_POOLS; pool++) {
        REQUIRE(!world.tenants[loaded].reserved.bytes[pool] ||
                held(pool, false) <= world.capacity.bytes[pool])
    }
}

static void act(Action action)
{
    Tenant *tenant = &world.tenants[action.tenant];
    bool pressed = false;
    bool can_fit = true;
    for (size_t pool = 0; pool < USED_POOLS; pool++) {
        uint64_t bytes = tenant->reserved.bytes[pool];
        pressed |= bytes && world.pressure[pool] >= berth_v1_PRESSURE_HIGH;
        can_fit &= !bytes || bytes + held(pool, true) <= world.capacity.bytes[pool];
    }
    actions[action.type]++;
    world.changed = action.type != ACTION_WAIT;
    world.wake_at = action.wake_at;
    if (action.type == ACTION_MEASURE) {
        measure();
    } else if (action.type == ACTION_LOAD) {
        REQUIRE(tenant->state == STATE(QUEUED) && (world.is_fresh || any_is(STATE(LOADING))))
        enter(action.tenant, STATE(LOADING), below(LOAD_MS));
        check_load(action.tenant);
    } else if (action.type == ACTION_REPLAN) {
        REQUIRE(tenant->state == STATE(QUEUED) && !can_fit)
        tenant->state = GONE; /* The gate refuses it. */
    } else if (action.type != ACTION_WAIT) {
        REQUIRE(tenant->state == STATE(READY) && (!tenant->kept || pressed))
        tenant->retiring = true;
    }
    if (action.type == ACTION_UNLOAD) {
        REQUIRE(!tenant->work)
        enter(action.tenant, STATE(UNLOADING), below(200));
    }
}

static void let_time_pass(size_t i)
{
    Tenant *tenant = &world.tenants[i];
    if (tenant->state == STATE(QUEUED)) {
        REQUIRE(world.now - tenant->since <= LONGEST_WAIT_MS)
    } else if (world.now < world.places[i].until) {
        return;
    } else if (tenant->state == STATE(LOADING)) {
        enter(i, STATE(READY), world.places[i].work_ms);
        tenant->since = world.now;
    } else if (tenant->state == STATE(UNLOADING)) {
        enter(i, GONE, 0);
    } else if (tenant->state == STATE(READY) && tenant->work) {
        tenant->work = 0;
        tenant->since = world.now;
        world.changed = true;
    } else if (tenant->state == STATE(READY) && tenant->idle_ms) {
        REQUIRE(world.now <= tenant->since + tenant->idle_ms + TICK_MS)
    }
}

static void begin(uint64_t seed)
{
    memset(&world, 0, sizeof world);
    world.seed = world.random = seed;
    world.max_loaded = 1 + below(4);
    for (Tenant *model = world.models; model < world.models + MODELS; model++) {
        *model = (Tenant){.state = STATE(QUEUED), .kept = below(8) == 0};
        model->idle_ms = model->kept || below(3) == 0 ? 0 : 1 + below(8000);
        model->reserved.bytes[SYSTEM_POOL] = below(2 * GIB);
        for (uint64_t parts = 1 + below(2); parts--;) {
            model->reserved.bytes[below(USED_POOLS)] = (1 + below(12)) * GIB;
        }
    }
}

static void disturb(void)
{
    /* Model 0 is never out of work, so whoever waits for it to be idle starves. */
    arrive(0, 4 * (uint64_t)TICK_MS);
    if (below(30) == 0) {
        arrive(below(MODELS), below(5) ? below(300) : LONG_WORK_MS);
    }
    if (below(200) == 0) {
        world.foreign.bytes[below(USED_POOLS)] = below(2) ? 0 : below(POOL_BYTES);
        world.is_fresh = false;
    }
    if (world.now % 2000 == 0) {
        measure();
    }
}

static void no_overcommit_starvation_or_deadlock(void **state)
{
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        begin(seed);
        for (; world.now < BUSY_MS + (2 * LONGEST_WAIT_MS); world.now += TICK_MS) {
            for (size_t i = 0; i < PLACES; i++) {
                let_time_pass(i);
            }
            if (world.now < BUSY_MS) {
                disturb();
            }
            world.changed |= world.wake_at && world.now >= world.wake_at;
            for (int steps = 0; world.changed; steps++) {
                REQUIRE(steps < 100)
                act(lifecycle_step(&(Snapshot){world.tenants, PLACES, world.max_loaded,
                                               world.capacity, world.is_fresh, world.pressure,
                                               world.now}));
            }
        }
        for (const Tenant *tenant = world.tenants; tenant < world.tenants + PLACES; tenant++) {
            REQUIRE(tenant->state == GONE || (tenant->state == STATE(READY) && !tenant->work &&
                                              !tenant->idle_ms && !tenant->retiring))
        }
    }
    for (size_t type = 0; type <= ACTION_REPLAN; type++) {
        assert_true(actions[type] > SEEDS);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(no_overcommit_starvation_or_deadlock)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

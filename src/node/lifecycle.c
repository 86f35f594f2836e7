#include "node/lifecycle.h"

static const size_t NOBODY = SIZE_MAX;

bool tenant_holds_memory(const Tenant *tenant)
{
    return tenant->state >= STATE(LOADING);
}

static bool is_idle(const Tenant *tenant)
{
    return tenant->state == STATE(READY) && !tenant->work;
}

static bool is_leaving(const Tenant *tenant)
{
    return tenant->state == STATE(UNLOADING) || tenant->retiring;
}

static bool stays_for_now(const Tenant *tenant)
{
    return !is_leaving(tenant);
}

static bool stays_for_good(const Tenant *tenant)
{
    return tenant->kept && !is_leaving(tenant);
}

static bool has_state(const Snapshot *snapshot, berth_v1_ModelState state)
{
    for (size_t i = 0; i < snapshot->count; i++) {
        if (snapshot->tenants[i].state == state) {
            return true;
        }
    }
    return false;
}

typedef struct {
    Amounts bytes;
    bool place; /* There are too many models. */
    bool any;
} Shortage;

/* What the waiter lacks beside the tenants that `stays` picks. */
static Shortage find_shortage(const Snapshot *snapshot, const Tenant *waiter,
                              bool (*stays)(const Tenant *))
{
    Amounts room = snapshot->capacity;
    size_t others = 0;
    for (size_t i = 0; i < snapshot->count; i++) {
        const Tenant *tenant = &snapshot->tenants[i];
        if (tenant_holds_memory(tenant) && stays(tenant)) {
            room = amounts_minus(room, &tenant->reserved);
            others += !tenant->kept;
        }
    }
    Shortage shortage = {.bytes = amounts_minus(waiter->reserved, &room),
                         .place = !waiter->kept && others >= snapshot->max_loaded};
    shortage.any = shortage.place || amounts_slack(&room, &waiter->reserved) < 0;
    return shortage;
}

static bool relieves(const Tenant *tenant, const Shortage *shortage)
{
    for (size_t pool = 0; pool < POOLS; pool++) {
        if (shortage->bytes.bytes[pool] && tenant->reserved.bytes[pool]) {
            return true;
        }
    }
    return shortage->place;
}

/* The least recently used of the loaded models that would help: an idle one, or a busy one. */
static size_t find_victim(const Snapshot *snapshot, const Shortage *shortage, bool idle,
                          bool even_kept)
{
    size_t victim = NOBODY;
    for (size_t i = 0; i < snapshot->count; i++) {
        const Tenant *tenant = &snapshot->tenants[i];
        if (tenant->state == STATE(READY) && !tenant->retiring && is_idle(tenant) == idle &&
            (even_kept || !tenant->kept) && relieves(tenant, shortage) &&
            (victim == NOBODY || tenant->since < snapshot->tenants[victim].since)) {
            victim = i;
        }
    }
    return victim;
}

static Action make_room(const Snapshot *snapshot, size_t index)
{
    const Tenant *waiter = &snapshot->tenants[index];
    if (has_state(snapshot, STATE(UNLOADING))) {
        return (Action){ACTION_WAIT};
    }
    /* During a load no reading can tell Berth's memory from others', so the last one stands. */
    if (!snapshot->is_fresh && !has_state(snapshot, STATE(LOADING))) {
        return (Action){.type = ACTION_MEASURE};
    }
    Shortage now = find_shortage(snapshot, waiter, tenant_holds_memory);
    if (!now.any) {
        return (Action){.type = ACTION_LOAD, .tenant = index, .reason = "it fits"};
    }
    if (find_shortage(snapshot, waiter, stays_for_good).any) {
        return (Action){.type = ACTION_REPLAN, .tenant = index, .reason = "its memory was taken"};
    }
    Shortage later = find_shortage(snapshot, waiter, stays_for_now);
    bool patient = snapshot->now < waiter->since + PATIENCE_MS;
    size_t victim = find_victim(snapshot, later.any ? &later : &now, true, false);
    if (victim != NOBODY && (later.any || !patient)) {
        return (Action){.type = ACTION_UNLOAD, .tenant = victim, .reason = "to make room"};
    }
    if (patient) {
        return (Action){.type = ACTION_WAIT, .wake_at = waiter->since + PATIENCE_MS};
    }
    victim = find_victim(snapshot, &later, false, false);
    if (victim != NOBODY) {
        return (Action){.type = ACTION_RETIRE, .tenant = victim, .reason = "to make room"};
    }
    return (Action){ACTION_WAIT};
}

/* One model for each reading, since the first may be enough. Kept models go last. */
static Action yield_to_pressure(const Snapshot *snapshot)
{
    Shortage pressed = {0};
    for (size_t pool = 0; pool < POOLS; pool++) {
        pressed.bytes.bytes[pool] = snapshot->pressure[pool] >= berth_v1_PRESSURE_HIGH;
    }
    size_t victim = find_victim(snapshot, &pressed, true, false);
    victim = victim != NOBODY ? victim : find_victim(snapshot, &pressed, true, true);
    if (victim == NOBODY || has_state(snapshot, STATE(UNLOADING)) ||
        has_state(snapshot, STATE(LOADING))) {
        return (Action){ACTION_WAIT};
    }
    return (Action){.type = snapshot->is_fresh ? ACTION_UNLOAD : ACTION_MEASURE,
                    .tenant = victim,
                    .reason = "memory is short"};
}

static uint64_t sooner(uint64_t a, uint64_t b)
{
    return !a || (b && b < a) ? b : a;
}

Action lifecycle_step(const Snapshot *snapshot)
{
    uint64_t wake_at = 0;
    size_t waiter = NOBODY;
    for (size_t i = 0; i < snapshot->count; i++) {
        const Tenant *tenant = &snapshot->tenants[i];
        uint64_t expiry = is_idle(tenant) && tenant->idle_ms ? tenant->since + tenant->idle_ms : 0;
        if ((is_idle(tenant) && tenant->retiring) || (expiry && snapshot->now >= expiry)) {
            return (Action){.type = ACTION_UNLOAD,
                            .tenant = i,
                            .reason = tenant->retiring ? NULL : "it was idle"};
        }
        wake_at = sooner(wake_at, expiry);
        if (tenant->state == STATE(QUEUED) &&
            (waiter == NOBODY || tenant->since < snapshot->tenants[waiter].since)) {
            waiter = i;
        }
    }
    Action action = yield_to_pressure(snapshot);
    if (action.type == ACTION_WAIT && waiter != NOBODY) {
        action = make_room(snapshot, waiter);
    }
    action.wake_at = sooner(wake_at, action.wake_at);
    return action;
}

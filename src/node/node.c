#include "node/node_private.h"

#include "model/settings.h"

#include <stdlib.h>

enum { SAVE_PATIENCE_MS = 5000 };

typedef struct {
    List residents; /* Those that are still to go. */
    void (*on_done)(void *owner);
    void *owner;
} UnloadOrder;

static Holdings count_holdings(void *owner)
{
    const Node *node = owner;
    Holdings holdings = {.yielding = lockers_idle_bytes(&node->lockers)};
    for (size_t i = 0; i < node->residents.count; i++) {
        const Resident *resident = node->residents.items[i];
        if (tenant_holds_memory(&resident->tenant)) {
            holdings.reserved = amounts_plus(holdings.reserved, &resident->tenant.reserved);
            holdings.unseen = amounts_plus(holdings.unseen, &resident->footprint.unseen);
            holdings.in_flux |= resident->tenant.state != STATE(READY);
        }
    }
    return holdings;
}

static bool survey(void *owner, FitInput *input, upb_Arena *arena)
{
    Node *node = owner;
    if (!ledger_is_fresh(&node->ledger) && !count_holdings(node).in_flux && !node->stopping) {
        ledger_measure(&node->ledger);
        return false;
    }
    input->hardware = BERTH_CLONE(HardwareProfile, node->ledger.hardware, arena);
    input->free_now = input->free_at_most = node->ledger.capacity;
    Keeper *keepers = upb_Arena_Malloc(arena, (node->residents.count + 1) * sizeof *keepers);
    input->keepers = keepers;
    for (size_t i = 0; i < node->residents.count; i++) {
        const Resident *resident = node->residents.items[i];
        const Tenant *tenant = &resident->tenant;
        /* One that waits for room has a claim on it, and an older load of this model will go. */
        if (tenant->state < STATE(QUEUED) || tenant->retiring ||
            upb_StringView_IsEqual(resident_name(resident), berth_v1_Model_name(input->model))) {
            continue;
        }
        input->free_now = amounts_minus(input->free_now, &tenant->reserved);
        if (tenant->kept) {
            input->free_at_most = amounts_minus(input->free_at_most, &tenant->reserved);
            keepers[input->keeper_count++] =
                (Keeper){berth_text_copy(arena, resident_name(resident)), tenant->reserved};
        }
    }
    return true;
}

static Action decide(const Node *node)
{
    Tenant *tenants = berth_alloc(node->residents.count, sizeof *tenants);
    for (size_t i = 0; i < node->residents.count; i++) {
        tenants[i] = ((Resident *)node->residents.items[i])->tenant;
    }
    Action action = lifecycle_step(&(Snapshot){
        .tenants = tenants,
        .count = node->residents.count,
        .max_loaded = node->max_loaded,
        .capacity = node->ledger.capacity,
        .is_fresh = ledger_is_fresh(&node->ledger),
        .pressure = node->ledger.pressure,
        .now = uv_now(node->loop),
    });
    free(tenants);
    return action;
}

/* An action that changes a resident asks for another step, and so for the next action. */
static void act(Node *node, Action action)
{
    if (action.type == ACTION_MEASURE) {
        ledger_measure(&node->ledger);
    } else if (action.type == ACTION_LOAD) {
        resident_load(node->residents.items[action.tenant]);
    } else if (action.type == ACTION_REPLAN) {
        resident_plan(node->residents.items[action.tenant]);
    } else if (action.type != ACTION_WAIT) {
        resident_retire(node->residents.items[action.tenant], action.reason);
        if (action.type == ACTION_UNLOAD) {
            resident_unload(node->residents.items[action.tenant]);
        }
    } else if (action.wake_at) {
        deferred_ask_in(node->step, action.wake_at - uv_now(node->loop));
    }
}

static void remove_gone(Node *node)
{
    for (size_t i = node->residents.count; i-- > 0;) {
        Resident *resident = node->residents.items[i];
        if (resident->gone) {
            for (size_t j = 0; j < node->unload_orders.count; j++) {
                list_remove(&((UnloadOrder *)node->unload_orders.items[j])->residents, resident);
            }
            resident_free(list_take(&node->residents, i));
        }
    }
    for (size_t i = node->unload_orders.count; i-- > 0;) {
        UnloadOrder *order = node->unload_orders.items[i];
        if (!order->residents.count) {
            list_take(&node->unload_orders, i);
            order->on_done(order->owner);
            list_free(&order->residents);
            free(order);
        }
    }
}

/* Stopping kills the workers, so first the idle models whose caches go to disk are unloaded. */
static void wind_down(Node *node)
{
    bool is_saving = false;
    for (size_t i = 0; i < node->residents.count; i++) {
        Resident *resident = node->residents.items[i];
        if (locker_is_on_disk(resident->locker) && !resident->tenant.work) {
            if (resident->tenant.state == STATE(READY)) {
                resident_retire(resident, "Berth is stopping");
                resident_unload(resident);
            }
            is_saving |= resident->tenant.state == STATE(UNLOADING);
        }
    }
    if (is_saving && uv_now(node->loop) < node->saves_until) {
        deferred_ask_in(node->step, node->saves_until - uv_now(node->loop));
    } else {
        runners_stop(&node->runners);
    }
}

static void step(void *owner)
{
    Node *node = owner;
    planner_step(&node->planner);
    for (size_t i = 0; i < node->residents.count; i++) {
        Resident *resident = node->residents.items[i];
        if (node->stopping) {
            berth_error why;
            BERTH_FAIL(&why, SHUTTING_DOWN, "Berth is stopping");
            resident->preloading = false;
            tickets_refuse(resident, &why);
        }
        tickets_serve(resident);
        resident_inquire(resident);
        resident_settle(resident);
    }
    node_share_cores(node);
    node_note_change(node);
    remove_gone(node);
    if (node->stopping) {
        wind_down(node);
    } else {
        act(node, decide(node));
    }
}

static bool on_reading(void *owner, const berth_v1_Publication *artifact)
{
    Node *node = owner;
    for (size_t i = 0; i < node->residents.count; i++) {
        resident_attend(node->residents.items[i]);
    }
    lockers_tidy(&node->lockers);
    /* No model is unloaded for this reading, since the caches may have been enough. */
    if (node->ledger.pressure[SYSTEM_POOL] >= berth_v1_PRESSURE_ELEVATED &&
        lockers_yield(&node->lockers, 0)) {
        ledger_note_change(&node->ledger);
    }
    runners_kill_hung(&node->runners, node->hang_seconds);
    deferred_ask(node->step);
    return true;
}

Node *node_open(uv_loop_t *loop, Bus *bus)
{
    Node *node = BERTH_NEW(Node);
    node->loop = loop;
    node->bus = bus;
    node->step = deferred_open(loop, step, node);
    node->runners = (Runners){.loop = loop, .changed = node->step};
    node->planner = (Planner){
        .runners = &node->runners, .changed = node->step, .survey = survey, .owner = node};
    node->ledger =
        (Ledger){.loop = loop, .bus = bus, .count_holdings = count_holdings, .owner = node};
    runners_open(&node->runners);
    ledger_open(&node->ledger);
    node->readings =
        bus_follow(bus, "hardware/profile", berth_v1_CADENCE_ON_ARTIFACT, 0, on_reading, node);
    return node;
}

void node_configure(Node *node, const berth_v1_Settings *settings)
{
    upb_StringView name = berth_v1_Settings_name(settings);
    node->name.size = 0;
    berth_buffer_add(&node->name, name.data, name.size);
    node->max_loaded = berth_v1_Settings_max_loaded(settings);
    node->max_waiting = berth_v1_Settings_max_waiting(settings);
    node->hang_seconds = berth_v1_Settings_hang_seconds(settings);
    lockers_configure(&node->lockers, settings,
                      amounts_total(node->ledger.hardware).bytes[SYSTEM_POOL]);
    upb_Arena *arena = upb_Arena_New();
    for (size_t i = 0; i < node->residents.count; i++) {
        Resident *resident = node->residents.items[i];
        resident_adjust(resident, model_settings(settings, resident_name(resident), arena));
    }
    upb_Arena_Free(arena);
    deferred_ask(node->step);
}

void node_stop(Node *node)
{
    node->stopping = true;
    node->saves_until = uv_now(node->loop) + SAVE_PATIENCE_MS;
    ledger_stop(&node->ledger);
    deferred_ask(node->step);
}

bool node_is_stopped(const Node *node)
{
    return !node->residents.count && !node->runners.all.count && !node->planner.jobs.count &&
           !node->unload_orders.count && !node->ledger.measuring;
}

void node_close(Node *node)
{
    bus_unsubscribe(node->bus, node->readings);
    deferred_close(node->step);
    planner_free(&node->planner);
    runners_free(&node->runners);
    lockers_free(&node->lockers);
    ledger_free(&node->ledger);
    node_free_gauges(node);
    list_free(&node->residents);
    list_free(&node->unload_orders);
    berth_buffer_free(&node->name);
    free(node);
}

void node_preload(Node *node, const FitQuestion *model)
{
    Resident *resident = resident_find_or_add(node, model);
    resident->preloading = resident->tenant.state != STATE(READY);
}

bool node_has_model(const Node *node, upb_StringView name)
{
    for (size_t i = 0; i < node->residents.count; i++) {
        if (upb_StringView_IsEqual(resident_name(node->residents.items[i]), name)) {
            return true;
        }
    }
    return false;
}

void node_unload(Node *node, upb_StringView name, void (*on_done)(void *owner), void *owner)
{
    UnloadOrder *order = BERTH_NEW(UnloadOrder);
    *order = (UnloadOrder){.on_done = on_done, .owner = owner};
    for (size_t i = 0; i < node->residents.count; i++) {
        Resident *resident = node->residents.items[i];
        if (!name.size || upb_StringView_IsEqual(resident_name(resident), name)) {
            resident->preloading = false;
            resident_retire(resident, "it was stopped");
            list_add(&order->residents, resident);
        }
    }
    list_add(&node->unload_orders, order);
    deferred_ask(node->step);
}

void node_fit(Node *node, const FitQuestion *question, FitHandler handler, void *owner)
{
    planner_ask(&node->planner, question, handler, owner);
}

const berth_v1_Placement *node_find_placement(Node *node, const FitQuestion *model)
{
    const Resident *resident = resident_find(node, model);
    return resident ? resident->placement : NULL;
}

berth_v1_Placement *node_placement_for(const Node *node, const berth_v1_Verdict *verdict,
                                       upb_Arena *arena)
{
    const berth_v1_Evidence *evidence = berth_v1_Verdict_evidence(verdict);
    berth_v1_Placement *placement = berth_v1_Placement_new(arena);
    berth_v1_Placement_set_node(placement, berth_text(node->name.data));
    berth_v1_Placement_set_engine(placement, berth_v1_Evidence_engine(evidence));
    berth_v1_Placement_set_device(placement, berth_v1_Evidence_device(evidence));
    berth_v1_Placement_set_model(placement, berth_v1_Evidence_model(evidence));
    berth_v1_Placement_set_degraded(placement, berth_v1_Verdict_degraded(verdict));
    return BERTH_CLONE(Placement, placement, arena);
}

const berth_v1_HardwareProfile *node_hardware(const Node *node)
{
    return node->ledger.hardware;
}

Amounts node_capacity(const Node *node)
{
    return node->ledger.capacity;
}

berth_v1_NodeStatus *node_status(const Node *node, upb_Arena *arena)
{
    berth_v1_NodeStatus *status = berth_v1_NodeStatus_new(arena);
    berth_v1_NodeStatus_set_name(status, berth_text_copy(arena, berth_text(node->name.data)));
    berth_v1_NodeStatus_set_version(status, berth_text(BERTH_VERSION));
    berth_v1_ResidentModel **models =
        berth_v1_NodeStatus_resize_models(status, node->residents.count, arena);
    for (size_t i = 0; i < node->residents.count; i++) {
        models[i] = resident_describe(node->residents.items[i], arena);
    }
    ledger_report(&node->ledger, status, arena);
    return status;
}

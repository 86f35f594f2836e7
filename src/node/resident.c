#include "node/node_private.h"

#include "base/log.h"
#include "base/text.h"

#include <stdlib.h>
#include <sys/param.h>

/* Below this, a GPU runtime's own memory outweighs the safety of a worker for each model. */
static const uint64_t SMALL_MODEL = GIB;
enum { MOST_REPLANS = 3 };

upb_StringView resident_name(const Resident *resident)
{
    return berth_v1_Model_name(resident->question.model);
}

/* Everything about the question that shapes a load. */
static upb_StringView make_key(const FitQuestion *question, upb_Arena *arena)
{
    berth_v1_ModelSettings *settings = BERTH_CLONE(ModelSettings, question->settings, arena);
    berth_v1_ModelSettings_clear_sampling(settings);
    berth_v1_ModelSettings_clear_template_arguments(settings);
    berth_v1_ModelSettings_clear_idle_seconds(settings);
    berth_v1_ModelSettings_clear_preload(settings);
    berth_bytes parts[] = {BERTH_ENCODE(Model, question->model, arena),
                           BERTH_ENCODE(ModelSettings, settings, arena)};
    berth_buffer key = {0};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        berth_buffer_add(&key, parts[i].data, parts[i].size);
    }
    upb_StringView copy = berth_text_copy(arena, (upb_StringView){key.data, key.size});
    berth_buffer_free(&key);
    return copy;
}

Resident *resident_find(Node *node, const FitQuestion *question)
{
    upb_Arena *arena = upb_Arena_New();
    upb_StringView key = make_key(question, arena);
    Resident *found = NULL;
    for (size_t i = 0; i < node->residents.count && !found; i++) {
        Resident *resident = node->residents.items[i];
        if (resident->question.engine == question->engine && !resident->gone &&
            !resident->tenant.retiring && upb_StringView_IsEqual(resident->key, key) &&
            MAX(resident->context, resident->question.least_context) >= question->least_context) {
            found = resident;
        }
    }
    upb_Arena_Free(arena);
    return found;
}

void resident_adjust(Resident *resident, const berth_v1_ModelSettings *settings)
{
    resident->tenant.idle_ms = (uint64_t)(1000 * berth_v1_ModelSettings_idle_seconds(settings));
    resident->tenant.kept = berth_v1_ModelSettings_preload(settings);
}

Resident *resident_find_or_add(Node *node, const FitQuestion *question)
{
    Resident *resident = resident_find(node, question);
    if (!resident) {
        resident = BERTH_NEW(Resident);
        *resident = (Resident){.node = node, .arena = upb_Arena_New(), .question = *question};
        resident->question.model = BERTH_CLONE(Model, question->model, resident->arena);
        resident->question.settings =
            BERTH_CLONE(ModelSettings, question->settings, resident->arena);
        resident->question.draft =
            question->draft ? BERTH_CLONE(Model, question->draft, resident->arena) : NULL;
        resident->key = make_key(question, resident->arena);
        resident->gauge = node_gauge(node, resident_name(resident));
        question->engine->users++;
        list_add(&node->residents, resident);
        resident_plan(resident);
    }
    resident_adjust(resident, question->settings);
    deferred_ask(node->step);
    return resident;
}

berth_v1_ResidentModel *resident_describe(const Resident *resident, upb_Arena *arena)
{
    berth_v1_ResidentModel *out = berth_v1_ResidentModel_new(arena);
    berth_v1_Placement *placement = BERTH_CLONE(Placement, resident->placement, arena);
    berth_v1_Placement_set_model(placement, berth_text_copy(arena, resident_name(resident)));
    berth_v1_Placement_set_node(placement,
                                berth_text_copy(arena, berth_text(resident->node->name.data)));
    berth_v1_ResidentModel_set_placement(out, placement);
    berth_v1_ResidentModel_set_state(out, resident->tenant.state);
    berth_v1_ResidentModel_set_context(out, resident->context);
    berth_v1_ResidentModel_set_parallel(out, resident->parallel);
    berth_v1_ResidentModel_set_running(out, (uint32_t)resident->running.count);
    berth_v1_ResidentModel_set_waiting(out, (uint32_t)resident->waiting.count);
    berth_v1_ResidentModel_set_reason(out, berth_text(resident->reason_to_go));
    if (resident->tenant.state == STATE(READY) && !resident->tenant.work) {
        uint64_t idle_ms = uv_now(resident->node->loop) - resident->tenant.since;
        berth_v1_ResidentModel_set_idle_seconds(out, (double)idle_ms / 1000);
    }
    if (resident->runner && resident->runner->link) {
        berth_v1_ResidentModel_set_worker_pid(out, link_worker_pid(resident->runner->link));
    }
    if (resident->verdict) {
        berth_v1_ResidentModel_set_memory(
            out, BERTH_CLONE(MemoryPlan, berth_v1_Verdict_plan(resident->verdict), arena));
    }
    return out;
}

static void enter(Resident *resident, berth_v1_ModelState state, const char *key)
{
    resident->tenant.state = state;
    deferred_ask(resident->node->step);
    if (key) {
        ledger_note_change(&resident->node->ledger);
        upb_Arena *arena = upb_Arena_New();
        berth_v1_Publication *artifact = berth_v1_Publication_new(arena);
        berth_v1_Publication_set_key(artifact, berth_text(key));
        berth_v1_Publication_set_model(artifact, resident_describe(resident, arena));
        bus_announce(resident->node->bus, artifact);
        upb_Arena_Free(arena);
    }
}

static void refuse_all(Resident *resident, const berth_error *why)
{
    log_line(resident->preloading ? BERTH_LOG_ERROR : BERTH_LOG_INFO, "%s", why->message);
    resident->preloading = false;
    resident_retire(resident, "it failed to load");
    tickets_refuse(resident, why);
}

static void on_verdict(void *owner, const FitResult *result)
{
    Resident *resident = owner;
    Node *node = resident->node;
    resident->is_planning = false;
    if (!verdict_passes(result->verdict)) {
        berth_error why;
        verdict_to_error(result->verdict, &why);
        refuse_all(resident, &why);
        return;
    }
    resident->verdict = BERTH_CLONE(Verdict, result->verdict, resident->arena);
    resident->placement = node_placement_for(node, resident->verdict, resident->arena);
    resident->footprint = result->footprint;
    resident->context = berth_v1_LoadOptions_context(berth_v1_Verdict_options(resident->verdict));
    resident->parallel = berth_v1_MemoryPlan_parallel(berth_v1_Verdict_plan(resident->verdict));
    resident->tenant.reserved = result->footprint.reserved;
    resident->tenant.since = resident->replans ? resident->tenant.since : uv_now(node->loop);
    enter(resident, STATE(QUEUED), NULL);
    /* It stands in for older loads of the model: other files, other settings, less context. */
    for (size_t i = 0; node->residents.items[i] != resident; i++) {
        Resident *older = node->residents.items[i];
        if (older->question.engine == resident->question.engine &&
            upb_StringView_IsEqual(resident_name(older), resident_name(resident))) {
            resident_retire(older, "it was loaded again");
        }
    }
}

void resident_plan(Resident *resident)
{
    if (resident->verdict && ++resident->replans > MOST_REPLANS) {
        berth_error why;
        BERTH_FAIL(&why, OVERLOADED, "%.*s was not loaded: other programs keep taking its memory",
                   BERTH_TEXT_ARGS(resident_name(resident)));
        refuse_all(resident, &why);
    } else {
        resident->is_planning = true;
        planner_ask(&resident->node->planner, &resident->question, on_verdict, resident);
    }
    enter(resident, STATE(PREPARING), NULL);
}

void resident_call(Resident *resident, berth_v1_FrameType type, berth_bytes argument,
                   ReplyHandler on_reply)
{
    resident->calls++;
    uint64_t id =
        link_call(resident->runner->link, type, resident->handle, argument, on_reply, resident);
    resident->handle = type == FRAME(LOAD) ? id : resident->handle;
}

void resident_on_reply(void *owner, const berth_v1_Reply *reply)
{
    Resident *resident = owner;
    resident->calls--;
    deferred_ask(resident->node->step);
}

static void on_loaded(void *owner, const berth_v1_Reply *reply)
{
    Resident *resident = owner;
    resident_on_reply(resident, reply);
    const berth_v1_LoadedModel *loaded = berth_v1_Reply_loaded(reply);
    const berth_v1_MemoryPlan *plan = berth_v1_Verdict_plan(resident->verdict);
    const berth_v1_MemoryPlan *measured = loaded ? berth_v1_LoadedModel_memory(loaded) : NULL;
    berth_error why;
    if (berth_v1_Reply_has_error(reply)) {
        berth_error_from_message(&why, berth_v1_Reply_error(reply));
    }
    if (berth_v1_Reply_has_error(reply) || !plan_was_kept(plan, measured, &why)) {
        berth_error_wrap(&why, "cannot load %.*s", BERTH_TEXT_ARGS(resident_name(resident)));
        refuse_all(resident, &why);
        resident_unload(resident);
        return;
    }
    if (measured && berth_v1_MemoryPlan_estimate(plan)) {
        planner_learn(&resident->node->planner, resident->question.engine, resident->question.model,
                      berth_v1_Verdict_options(resident->verdict), measured);
    }
    resident->context = loaded ? berth_v1_LoadedModel_context(loaded) : 0;
    resident->parallel = MAX(loaded ? berth_v1_LoadedModel_parallel(loaded) : 0, 1);
    resident->tenant.since = uv_now(resident->node->loop);
    resident->gauge->load_seconds = node_seconds() - resident->load_start;
    resident->gauge->reusable_tokens = loaded ? berth_v1_LoadedModel_reusable_tokens(loaded) : 0;
    resident->preloading = false;
    resident->replans = 0;
    resident->owes_report = resident->locker != NULL; /* Of what it found there. */
    enter(resident, STATE(READY), "model/loaded");
    upb_StringView degraded = berth_v1_Placement_degraded(resident->placement);
    log_info("loaded %.*s on %.*s, with a context of %u%s%.*s",
             BERTH_TEXT_ARGS(resident_name(resident)),
             BERTH_TEXT_ARGS(berth_v1_Placement_device(resident->placement)), resident->context,
             degraded.size ? "; degraded: " : "", BERTH_TEXT_ARGS(degraded));
}

/* The system memory that no model will have reserved once this one is loaded. */
static uint64_t memory_left_by(const Resident *resident)
{
    const Ledger *ledger = &resident->node->ledger;
    Amounts taken =
        amounts_plus(ledger->count_holdings(ledger->owner).reserved, &resident->tenant.reserved);
    return amounts_minus(ledger->capacity, &taken).bytes[SYSTEM_POOL];
}

void resident_load(Resident *resident)
{
    const berth_v1_Model *model = resident->question.model;
    upb_StringView device = berth_v1_Placement_device(resident->placement);
    bool shares = !berth_text_is(device, "cpu") && berth_v1_Model_size_bytes(model) < SMALL_MODEL;
    resident->runner = runners_take_for_model(&resident->node->runners, resident->question.engine,
                                              shares ? device : berth_text(""));
    resident->load_start = node_seconds();
    berth_v1_ModelSpec *spec = berth_v1_ModelSpec_new(resident->arena);
    berth_v1_ModelSpec_set_model(spec, (berth_v1_Model *)model);
    berth_v1_ModelSpec_set_options(
        spec,
        BERTH_CLONE(LoadOptions, berth_v1_Verdict_options(resident->verdict), resident->arena));
    resident->locker = lockers_take(&resident->node->lockers, resident->question.engine, spec,
                                    memory_left_by(resident), resident->arena);
    resident_call(resident, FRAME(LOAD), BERTH_ENCODE(ModelSpec, spec, resident->arena), on_loaded);
    enter(resident, STATE(LOADING), "model/loading");
    ledger_note_load(&resident->node->ledger, &resident->tenant.reserved);
}

void resident_retire(Resident *resident, const char *reason)
{
    if (!resident->tenant.retiring) {
        resident->tenant.retiring = true;
        resident->reason_to_go = reason;
        deferred_ask(resident->node->step);
    }
}

void resident_unload(Resident *resident)
{
    if (runner_is_alive(resident->runner)) {
        resident_call(resident, FRAME(UNLOAD), (berth_bytes){0}, resident_on_reply);
    }
    ledger_note_change(&resident->node->ledger);
    enter(resident, STATE(UNLOADING), NULL);
}

static void let_go(Resident *resident)
{
    log_info("unloaded %.*s: %s", BERTH_TEXT_ARGS(resident_name(resident)), resident->reason_to_go);
    runner_release(resident->runner);
    resident->runner = NULL;
    resident->most_threads = 0;
    lockers_release(&resident->node->lockers, resident->locker);
    resident->locker = NULL;
    berth_buffer_free(&resident->labels);
    enter(resident, STATE(UNLOADING), "model/unloaded");
}

/* A load that nobody waits for goes on, since its client may well ask again; unless it is in the
 * way. Only a worker of its own can be stopped in mid-load. */
static bool is_loading_in_vain(const Resident *resident)
{
    bool is_in_the_way = resident->tenant.retiring;
    for (size_t i = 0; i < resident->node->residents.count; i++) {
        const Tenant *other = &((Resident *)resident->node->residents.items[i])->tenant;
        is_in_the_way |= other->state == STATE(QUEUED) &&
                         uv_now(resident->node->loop) >= other->since + PATIENCE_MS;
    }
    return is_in_the_way && resident->tenant.state == STATE(LOADING) && !resident->tenant.work &&
           !resident->preloading && resident->runner->users == 1 &&
           runner_is_alive(resident->runner) && link_worker_pid(resident->runner->link);
}

void resident_settle(Resident *resident)
{
    Runner *runner = resident->runner;
    if (!runner) {
        resident->gone =
            !resident->waiting.count && !resident->preloading && !resident->is_planning;
    } else if (resident->tenant.state == STATE(UNLOADING) && !resident->calls) {
        /* A worker's memory is back only once the process is gone. */
        if (runner->link && runner->users == 1) {
            link_close(runner->link);
        } else {
            let_go(resident);
            resident->gone = true;
        }
    } else if (is_loading_in_vain(resident)) {
        resident_retire(resident, "nobody waits for it");
        link_close(runner->link);
    } else if (!runner->link) {
        resident->reason_to_go = resident->node->stopping ? "Berth is stopping" : "its worker died";
        let_go(resident);
        resident->gone = !resident->waiting.count;
        if (!resident->gone) {
            resident_plan(resident);
        }
    }
}

void resident_free(Resident *resident)
{
    resident->question.engine->users--;
    berth_buffer_free(&resident->labels);
    list_free(&resident->waiting);
    list_free(&resident->running);
    upb_Arena_Free(resident->arena);
    free(resident);
}

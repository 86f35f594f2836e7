#include "dispatch/query.h"

#include "base/fields.h"
#include "base/settings.h"
#include "dispatch/grid_models.h"
#include "dispatch/place.h"
#include "hardware/hardware.h"

#include <stdlib.h>
#include <sys/param.h>

/* A query under way. It is answered when nothing is `pending`. */
typedef struct {
    uv_work_t work;
    Core *core;
    upb_Arena *arena;
    berth_v1_Query *query;
    berth_v1_Answer *answer;
    size_t pending;
    AnswerHandler handler;
    void *owner;
} Inquiry;

static void settle(void *argument)
{
    Inquiry *inquiry = argument;
    if (--inquiry->pending == 0) {
        inquiry->handler(inquiry->owner, inquiry->answer);
        upb_Arena_Free(inquiry->arena);
        free(inquiry);
    }
}

static void probe_hardware(uv_work_t *work)
{
    Inquiry *inquiry = (Inquiry *)work;
    bool refresh = berth_v1_HardwareQuery_refresh(berth_v1_Query_hardware(inquiry->query));
    berth_v1_Answer_set_hardware(inquiry->answer, hardware_profile(refresh, inquiry->arena));
}

static void on_probed(uv_work_t *work, int status)
{
    settle(work);
}

static void list_engines(Inquiry *inquiry)
{
    const List *engines = &inquiry->core->registry.engines;
    berth_v1_EngineInfo **out = berth_v1_EngineList_resize_engines(
        berth_v1_Answer_mutable_engines(inquiry->answer, inquiry->arena), engines->count,
        inquiry->arena);
    for (size_t i = 0; i < engines->count; i++) {
        out[i] = BERTH_CLONE(EngineInfo, ((Engine *)engines->items[i])->info, inquiry->arena);
    }
}

typedef struct {
    Inquiry *inquiry;
    berth_v1_ListedModel *listed;
} Detail;

/* That it cannot run here is no problem where another node runs it. */
static void set_problem(berth_v1_ListedModel *listed, const berth_error *problem, upb_Arena *arena)
{
    size_t nodes = 0;
    berth_v1_ListedModel_nodes(listed, &nodes);
    if (!nodes) {
        berth_v1_Model_set_problem(berth_v1_ListedModel_mutable_model(listed, arena),
                                   berth_error_to_message(problem, arena));
    }
}

static void on_detail(void *owner, const FitResult *result)
{
    Detail *detail = owner;
    upb_Arena *arena = detail->inquiry->arena;
    const berth_v1_Evidence *evidence = berth_v1_Verdict_evidence(result->verdict);
    berth_v1_ListedModel_set_info(detail->listed,
                                  BERTH_CLONE(ModelInfo, berth_v1_Evidence_info(evidence), arena));
    if (verdict_passes(result->verdict)) {
        berth_v1_ListedModel_set_context(
            detail->listed,
            MAX(berth_v1_ListedModel_context(detail->listed), berth_v1_Evidence_context(evidence)));
    } else {
        berth_error problem;
        verdict_to_error(result->verdict, &problem);
        set_problem(detail->listed, &problem, arena);
    }
    settle(detail->inquiry);
}

static void add_details(Inquiry *inquiry, berth_v1_ListedModel *listed)
{
    FitQuestion question;
    berth_error problem;
    if (!place_model(inquiry->core, berth_v1_ListedModel_model(listed), &question, inquiry->arena,
                     &problem)) {
        set_problem(listed, &problem, inquiry->arena);
        return;
    }
    Detail *detail = upb_Arena_Malloc(inquiry->arena, sizeof *detail);
    *detail = (Detail){inquiry, listed};
    question.wants_largest = true;
    inquiry->pending++;
    node_fit(inquiry->core->node, &question, on_detail, detail);
}

static bool list_models(Inquiry *inquiry, const berth_v1_ModelsQuery *query, berth_error *error)
{
    Core *core = inquiry->core;
    upb_Arena *arena = inquiry->arena;
    upb_StringView name = berth_v1_ModelsQuery_model(query);
    Target target = {0};
    if (name.size && !target_find(core, name, false, &target, arena, error)) {
        return false;
    }
    List models = {0};
    if (!name.size) {
        catalog_list(core->catalog, arena, &models);
    } else if (target.model) {
        list_add(&models, (void *)target.model);
    }
    berth_v1_ModelList *list = berth_v1_Answer_mutable_models(inquiry->answer, arena);
    for (size_t i = 0; i < models.count; i++) {
        berth_v1_ListedModel *listed = berth_v1_ModelList_add_models(list, arena);
        berth_v1_ListedModel_set_model(listed, models.items[i]);
        if (berth_v1_ModelsQuery_details(query)) {
            add_details(inquiry, listed);
        }
    }
    list_free(&models);
    if (core->grid) {
        grid_models_add(core, list, name.size ? &target : NULL, arena);
    }
    return true;
}

static void on_route_verdict(void *owner, const FitResult *result)
{
    Inquiry *inquiry = owner;
    berth_v1_RouteDecision *decision =
        berth_v1_Answer_mutable_route(inquiry->answer, inquiry->arena);
    if (verdict_passes(result->verdict)) {
        berth_v1_RouteDecision_set_placement(
            decision, node_placement_for(inquiry->core->node, result->verdict, inquiry->arena));
    } else {
        berth_error refusal;
        verdict_to_error(result->verdict, &refusal);
        berth_v1_RouteDecision_set_refusal(decision,
                                           berth_error_to_message(&refusal, inquiry->arena));
    }
    settle(inquiry);
}

static bool explain_route(Inquiry *inquiry, berth_error *error)
{
    upb_Arena *arena = inquiry->arena;
    berth_v1_Request *request = berth_v1_Query_mutable_route(inquiry->query, arena);
    if (!berth_v1_Request_kind(request).size) {
        berth_v1_Request_set_kind(request, berth_text("generate"));
    }
    Target target;
    if (!target_find(inquiry->core, berth_v1_Request_model(request), false, &target, arena,
                     error)) {
        return false;
    }
    Plan plan;
    bool is_placed =
        place_request(inquiry->core, request, &target, &(Constraints){0}, &plan, arena, error);
    if (!plan.engines && !plan.views) {
        return false;
    }
    berth_v1_RouteDecision *decision =
        plan.engines ? plan.engines : berth_v1_RouteDecision_new(arena);
    berth_v1_RouteDecision_set_model(decision, target.name);
    berth_v1_RouteDecision_set_kind(decision, berth_v1_Request_kind(request));
    berth_v1_RouteDecision_clear_refusal(decision);
    const berth_v1_Placement *known = NULL;
    if (!is_placed) {
        berth_v1_RouteDecision_set_refusal(decision, berth_error_to_message(error, arena));
    } else if (!plan.is_here) {
        known = berth_v1_Offer_placement(plan.view->offer);
        berth_v1_RouteDecision_set_engine(decision, berth_v1_Placement_engine(known));
        berth_v1_RouteDecision_set_format(
            decision, berth_v1_Model_format(berth_v1_Offer_model(plan.view->offer)));
    } else {
        known = node_find_placement(inquiry->core->node, &plan.question);
    }
    if (known) {
        berth_v1_RouteDecision_set_placement(decision, (berth_v1_Placement *)known);
    } else if (is_placed) {
        inquiry->pending++;
        node_fit(inquiry->core->node, &plan.question, on_route_verdict, inquiry);
    }
    if (plan.views) {
        Job job = survey_job(&plan.errand);
        route_explain_nodes(plan.views, plan.view_count, &job, decision, arena);
    }
    berth_v1_Answer_set_route(inquiry->answer, BERTH_CLONE(RouteDecision, decision, arena));
    return true;
}

static void on_fit_verdict(void *owner, const FitResult *result)
{
    Inquiry *inquiry = owner;
    berth_v1_Answer_set_fit(inquiry->answer, BERTH_CLONE(Verdict, result->verdict, inquiry->arena));
    settle(inquiry);
}

static bool describe_cards(Inquiry *inquiry, const berth_v1_FitQuery *query, FitQuestion *question,
                           berth_error *error)
{
    size_t count = 0;
    const uint64_t *sizes = berth_v1_FitQuery_vram_bytes(query, &count);
    int32_t runtime = berth_v1_FitQuery_runtime(query);
    if (!count) {
        question->preferred_runtime = runtime;
        question->hardware = berth_v1_FitQuery_hardware(query);
        return true;
    }
    for (size_t i = 0; i < count; i++) {
        if (count > MOST_GPUS || !sizes[i] || sizes[i] > GIB * 1024 * 1024) {
            return BERTH_FAIL(error, INVALID_REQUEST,
                              "describe at most %d cards, each with 1 byte to 1 PiB", MOST_GPUS);
        }
    }
    if (runtime != berth_v1_RUNTIME_CUDA && runtime != berth_v1_RUNTIME_METAL &&
        runtime != berth_v1_RUNTIME_VULKAN && runtime != berth_v1_RUNTIME_HIP) {
        return BERTH_FAIL(error, INVALID_REQUEST,
                          "a described card needs a runtime: cuda, metal, vulkan or hip");
    }
    question->is_described = true;
    question->hardware = described_hardware(node_hardware(inquiry->core->node), sizes, count,
                                            runtime, inquiry->arena);
    return true;
}

static bool judge_fit(Inquiry *inquiry, const berth_v1_FitQuery *query, berth_error *error)
{
    upb_Arena *arena = inquiry->arena;
    const berth_v1_Model *model =
        berth_v1_FitQuery_has_files(query)
            ? berth_v1_FitQuery_files(query)
            : target_find_own(inquiry->core, berth_v1_FitQuery_model(query), arena, error);
    FitQuestion question;
    if (!model || !place_model(inquiry->core, model, &question, arena, error) ||
        !describe_cards(inquiry, query, &question, error)) {
        return false;
    }
    berth_v1_ModelSettings *settings = (berth_v1_ModelSettings *)question.settings;
    if (question.is_described) {
        berth_v1_ModelSettings_clear_gpus(settings);
    }
    fields_overlay(UPB_UPCAST(settings), (const upb_Message *)berth_v1_FitQuery_settings(query),
                   schema_message("ModelSettings"), arena);
    if (!settings_check_model(settings, error)) {
        return false;
    }
    inquiry->pending++;
    node_fit(inquiry->core->node, &question, on_fit_verdict, inquiry);
    return true;
}

static bool stop_model(Inquiry *inquiry, upb_StringView name, berth_error *error)
{
    const berth_v1_Model *model =
        name.size ? target_find_own(inquiry->core, name, inquiry->arena, error) : NULL;
    /* A model whose files were removed can still be loaded. */
    if (name.size && !model && !node_has_model(inquiry->core->node, name)) {
        return false;
    }
    berth_v1_Answer_mutable_done(inquiry->answer, inquiry->arena);
    inquiry->pending++;
    node_unload(inquiry->core->node, model ? berth_v1_Model_name(model) : name, settle, inquiry);
    return true;
}

static void describe_node(Inquiry *inquiry)
{
    berth_v1_NodeStatus *status = node_status(inquiry->core->node, inquiry->arena);
    if (inquiry->core->grid) {
        grid_models_add_loaded(inquiry->core, status, inquiry->arena);
    }
    berth_v1_Answer_set_node(inquiry->answer, status);
}

static void describe_grid(Inquiry *inquiry)
{
    berth_v1_GridStatus *status = berth_v1_Answer_mutable_grid(inquiry->answer, inquiry->arena);
    if (inquiry->core->grid) {
        grid_describe(inquiry->core->grid, status, inquiry->arena);
    } else if (trust_identity(inquiry->core->trust)) {
        berth_v1_GridStatus_set_problem(
            status, berth_text("this machine is a member, but this node takes no part; its 'grid' "
                               "setting is off, or its log says why"));
    }
}

static bool start(Inquiry *inquiry, berth_error *error)
{
    const berth_v1_Query *query = inquiry->query;
    switch (berth_v1_Query_body_case(query)) {
    case berth_v1_Query_body_hardware:
        inquiry->pending++;
        uv_queue_work(inquiry->core->loop, &inquiry->work, probe_hardware, on_probed);
        return true;
    case berth_v1_Query_body_engines:
        list_engines(inquiry);
        return true;
    case berth_v1_Query_body_node:
        describe_node(inquiry);
        return true;
    case berth_v1_Query_body_grid:
        describe_grid(inquiry);
        return true;
    case berth_v1_Query_body_models:
        return list_models(inquiry, berth_v1_Query_models(query), error);
    case berth_v1_Query_body_route:
        return explain_route(inquiry, error);
    case berth_v1_Query_body_fit:
        return judge_fit(inquiry, berth_v1_Query_fit(query), error);
    case berth_v1_Query_body_stop:
        return stop_model(inquiry, berth_v1_ModelName_model(berth_v1_Query_stop(query)), error);
    default:
        return BERTH_FAIL(error, INVALID_REQUEST, "the query asks nothing that this Berth knows");
    }
}

void query_ask(Core *core, const berth_v1_Query *query, AnswerHandler handler, void *owner)
{
    core_refresh_settings(core);
    Inquiry *inquiry = BERTH_NEW(Inquiry);
    upb_Arena *arena = upb_Arena_New();
    *inquiry = (Inquiry){
        .core = core,
        .arena = arena,
        .query = BERTH_CLONE(Query, query, arena),
        .answer = berth_v1_Answer_new(arena),
        .pending = 1,
        .handler = handler,
        .owner = owner,
    };
    berth_error error;
    if (!start(inquiry, &error)) {
        berth_v1_Answer_set_error(inquiry->answer, berth_error_to_message(&error, arena));
    }
    settle(inquiry);
}

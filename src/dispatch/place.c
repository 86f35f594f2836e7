#include "dispatch/place.h"

#include "dispatch/offers.h"
#include "model/settings.h"
#include "route/engine_route.h"

/* A name that means nothing becomes the draft's problem, which the gate then reports. */
static const berth_v1_Model *find_draft(Core *core, const berth_v1_ModelSettings *settings,
                                        upb_Arena *arena)
{
    upb_StringView name = berth_v1_ModelSettings_draft(settings);
    berth_error error;
    berth_v1_Model *draft = name.size ? catalog_find(core->catalog, name, arena, &error) : NULL;
    if (name.size && !draft) {
        draft = berth_v1_Model_new(arena);
        berth_v1_Model_set_problem(draft, berth_error_to_message(&error, arena));
    }
    return draft;
}

static berth_v1_RouteDecision *decide(Core *core, const berth_v1_Model *model,
                                      const berth_v1_Request *request, FitQuestion *question,
                                      upb_Arena *arena)
{
    RouteInput input = {.hardware = node_hardware(core->node), .model = model, .request = request};
    input.engines = registry_describe(&core->registry, &input.engine_count, arena);
    berth_v1_RouteDecision *decision = route_engine(&input, arena);
    const berth_v1_Routing *routing = berth_v1_Request_routing(request);
    *question = (FitQuestion){
        .engine = registry_find(&core->registry, berth_v1_RouteDecision_engine(decision)),
        .model = model,
        .settings = model_settings(core->settings, berth_v1_Model_name(model), arena),
        .preferred_runtime = routing ? berth_v1_Routing_preferred_runtime(routing) : 0,
    };
    question->draft = find_draft(core, question->settings, arena);
    return decision;
}

static bool place_here(Core *core, const berth_v1_Request *request, const Target *target,
                       Plan *plan, upb_Arena *arena, berth_error *error)
{
    const berth_v1_Model *model = target->model;
    if (!model) {
        return BERTH_FAIL(error, NO_ROUTE, "it does not have this model's files");
    }
    /* With a damaged manifest, not even the format is known. */
    const berth_v1_Error *problem =
        berth_v1_Model_format(model).size ? NULL : berth_v1_Model_problem(model);
    if (!problem) {
        plan->engines = decide(core, model, request, &plan->question, arena);
        problem = berth_v1_RouteDecision_refusal(plan->engines);
    }
    if (problem) {
        berth_error_from_message(error, problem);
    }
    return !problem;
}

static bool check_node_pin(const Core *core, const berth_v1_Routing *routing, const Plan *plan,
                           berth_error *error)
{
    upb_StringView pin = routing ? berth_v1_Routing_node(routing) : berth_text("");
    upb_StringView name = berth_v1_Settings_name(core->settings);
    bool is_known = !pin.size || upb_StringView_IsEqual(pin, name);
    for (size_t i = 0; i < plan->view_count; i++) {
        is_known |= upb_StringView_IsEqual(pin, plan->views[i].name);
    }
    return is_known || berth_v1_Routing_allow_fallback(routing) ||
           BERTH_FAIL(error, NO_ROUTE,
                      "the pinned node '%.*s' is not known; this node is '%.*s', and could be used "
                      "with 'Berth-Fallback: allow'",
                      BERTH_TEXT_ARGS(pin), BERTH_TEXT_ARGS(name));
}

static const berth_v1_Offer *own_offer(const Core *core, const Target *target, upb_Arena *arena)
{
    const berth_v1_Offer *known = offers_find(core->offers, target->name);
    if (known && upb_StringView_IsEqual(offer_digest(known), target->digest)) {
        return known;
    }
    berth_v1_Offer *offer = berth_v1_Offer_new(arena);
    berth_v1_Offer_set_model(offer, (berth_v1_Model *)target->model);
    /* A guest has asked the gate nothing, and must not take its CPU for a GPU. */
    size_t gpus = 0;
    berth_v1_HardwareProfile_gpus(node_hardware(core->node), &gpus);
    if (!gpus) {
        berth_v1_Placement *placement = berth_v1_Offer_mutable_placement(offer, arena);
        berth_v1_Placement_set_device(placement, berth_text("cpu"));
        berth_v1_Placement_set_degraded(placement, berth_text("this machine has no GPU"));
    }
    return offer;
}

static void explain_rejections(const Plan *plan, const Target *target, berth_error *error)
{
    berth_buffer reasons = {0};
    for (const NodeView *view = plan->views; view < plan->views + plan->view_count; view++) {
        berth_buffer_format(&reasons, " %.*s: %.*s%s", BERTH_TEXT_ARGS(view->name),
                            BERTH_TEXT_ARGS(view->reason),
                            view->reason.data[view->reason.size - 1] == '.' ? "" : ".");
    }
    BERTH_FAIL(error, NO_ROUTE, "no node can run %.*s.%s", BERTH_TEXT_ARGS(target->name),
               reasons.data);
    berth_buffer_free(&reasons);
}

/* `error` holds this node's own rejection, if it has one. */
static bool place_in_grid(Core *core, const berth_v1_Request *request, const Target *target,
                          const Constraints *constraints, Plan *plan, upb_Arena *arena,
                          berth_error *error)
{
    plan->errand = (Errand){
        .request = request,
        .digest = target->digest,
        .trail = marker_trace(grid_marker(core->grid), request, target->digest, arena),
        .least_context = constraints->least_context,
        .setbacks = constraints->setbacks,
        .own_rejection = berth_text_mend(arena, berth_text(plan->is_here ? "" : error->message)),
        .own_offer = target->model ? own_offer(core, target, arena) : NULL,
    };
    plan->views = survey_nodes(grid_directory(core->grid), &plan->errand, uv_now(core->loop),
                               &plan->view_count, arena);
    Job job = survey_job(&plan->errand);
    plan->view = route_node(plan->views, plan->view_count, &job);
    /* The gate's last verdict may be out of date, and here it costs nothing to ask again. */
    for (const NodeView *view = plan->views; !plan->view && view < plan->views + plan->view_count;
         view++) {
        if (view->offer && view->offer == plan->errand.own_offer &&
            view->reason.data == berth_v1_Offer_refusal(view->offer).data) {
            plan->view = view;
        }
    }
    if (!plan->view && (plan->view_count > 1 || plan->is_here)) {
        explain_rejections(plan, target, error);
    }
    plan->is_here = plan->view && plan->view->id == grid_own_id(core->grid);
    return plan->view != NULL;
}

bool place_request(Core *core, const berth_v1_Request *request, const Target *target,
                   const Constraints *constraints, Plan *plan, upb_Arena *arena, berth_error *error)
{
    *plan = (Plan){0};
    bool ok = plan->is_here = place_here(core, request, target, plan, arena, error);
    if (core->grid && !constraints->here_only) {
        ok = place_in_grid(core, request, target, constraints, plan, arena, error);
    }
    return (constraints->here_only ||
            check_node_pin(core, berth_v1_Request_routing(request), plan, error)) &&
           ok;
}

bool place_model(Core *core, const berth_v1_Model *model, FitQuestion *question, upb_Arena *arena,
                 berth_error *error)
{
    const berth_v1_RouteDecision *decision =
        decide(core, model, berth_v1_Request_new(arena), question, arena);
    if (!question->engine) {
        berth_error_from_message(error, berth_v1_Model_has_problem(model)
                                            ? berth_v1_Model_problem(model)
                                            : berth_v1_RouteDecision_refusal(decision));
    }
    return question->engine != NULL;
}

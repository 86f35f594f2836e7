#include "dispatch/place.h"

#include "model/settings.h"
#include "route/engine_route.h"

static berth_v1_RouteDecision *decide(Core *core, const berth_v1_Model *model,
                                      const berth_v1_Request *request, FitQuestion *question,
                                      upb_Arena *arena)
{
    const List *all = &core->registry.engines;
    const berth_v1_EngineInfo **engines =
        upb_Arena_Malloc(arena, (all->count + 1) * sizeof(void *));
    for (size_t i = 0; i < all->count; i++) {
        engines[i] = ((Engine *)all->items[i])->info;
    }
    RouteInput input = {engines, all->count, node_hardware(core->node), model, request};
    berth_v1_RouteDecision *decision = route_engine(&input, arena);
    const berth_v1_Routing *routing = berth_v1_Request_routing(request);
    *question = (FitQuestion){
        .engine = registry_find(&core->registry, berth_v1_RouteDecision_engine(decision)),
        .model = model,
        .settings = model_settings(core->settings, berth_v1_Model_name(model), arena),
        .preferred_runtime = routing ? berth_v1_Routing_preferred_runtime(routing) : 0,
    };
    return decision;
}

static bool check_node_pin(const Core *core, const berth_v1_Routing *routing, berth_error *error)
{
    upb_StringView pin = routing ? berth_v1_Routing_node(routing) : berth_text("");
    upb_StringView name = berth_v1_Settings_name(core->settings);
    return !pin.size || upb_StringView_IsEqual(pin, name) ||
           berth_v1_Routing_allow_fallback(routing) ||
           BERTH_FAIL(error, NO_ROUTE,
                      "the pinned node '%.*s' is not known; this node is '%.*s', and could be used "
                      "with 'Berth-Fallback: allow'",
                      BERTH_TEXT_ARGS(pin), BERTH_TEXT_ARGS(name));
}

berth_v1_RouteDecision *place_request(Core *core, const berth_v1_Request *request,
                                      FitQuestion *question, upb_Arena *arena, berth_error *error)
{
    core_refresh_settings(core);
    const berth_v1_Model *model =
        catalog_find(core->catalog, berth_v1_Request_model(request), arena, error);
    if (!model || !check_node_pin(core, berth_v1_Request_routing(request), error)) {
        return NULL;
    }
    /* With a damaged manifest, not even the format is known. */
    if (berth_v1_Model_has_problem(model) && !berth_v1_Model_format(model).size) {
        berth_error_from_message(error, berth_v1_Model_problem(model));
        return NULL;
    }
    return decide(core, model, request, question, arena);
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

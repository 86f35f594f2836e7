#include "cli/output.h"
#include "cli/session.h"

static void print_engines(const berth_v1_RouteDecision *decision)
{
    size_t count = 0;
    const berth_v1_RouteCandidate *const *all = berth_v1_RouteDecision_candidates(decision, &count);
    if (!count) {
        return;
    }
    Table table = table_with((const char *[]){"", "ENGINE", "SCORE", "WHY", NULL});
    for (size_t i = 0; i < count; i++) {
        upb_StringView rejection = berth_v1_RouteCandidate_rejection(all[i]);
        table_cell(&table, "%s",
                   i == 0 && !rejection.size && berth_v1_RouteDecision_engine(decision).size ? "*"
                                                                                             : "");
        table_cell(&table, "%.*s", BERTH_TEXT_ARGS(berth_v1_RouteCandidate_engine(all[i])));
        if (rejection.size) {
            table_cell(&table, "-");
            table_cell(&table, "%.*s", BERTH_TEXT_ARGS(rejection));
        } else {
            table_cell(&table, "%d", berth_v1_RouteCandidate_score(all[i]));
            table_cell(&table, "%s%.*s", berth_v1_RouteCandidate_pinned(all[i]) ? "pinned; " : "",
                       BERTH_TEXT_ARGS(berth_v1_RouteCandidate_explanation(all[i])));
        }
    }
    table_print(&table);
}

static void add_prediction(Table *table, const berth_v1_NodeCandidate *node)
{
    const berth_v1_Prediction *time = berth_v1_NodeCandidate_prediction(node);
    upb_StringView drawback = berth_v1_NodeCandidate_drawback(node);
    table_cell(table, "%s%.2f s", berth_v1_Prediction_estimate(time) ? "~" : "",
               berth_v1_Prediction_total_seconds(time));
    table_cell(table,
               "network %.3f + load %.2f + queue %.2f + prefill %.2f (%.0f%% cached) + decode %.2f"
               "; others lose %.2f to crowding + %.2f to eviction%s%.*s",
               berth_v1_Prediction_network_seconds(time), berth_v1_Prediction_load_seconds(time),
               berth_v1_Prediction_queue_seconds(time), berth_v1_Prediction_prefill_seconds(time),
               100 * berth_v1_Prediction_cached_share(time),
               berth_v1_Prediction_decode_seconds(time), berth_v1_Prediction_crowding_seconds(time),
               berth_v1_Prediction_eviction_seconds(time), drawback.size ? "; " : "",
               BERTH_TEXT_ARGS(drawback));
}

static void print_nodes(const berth_v1_RouteDecision *decision)
{
    size_t count = 0;
    const berth_v1_NodeCandidate *const *all = berth_v1_RouteDecision_nodes(decision, &count);
    if (!count) {
        return;
    }
    Table table = table_with((const char *[]){"", "NODE", "LATENCY", "TIME", "WHY", NULL});
    for (size_t i = 0; i < count; i++) {
        upb_StringView rejection = berth_v1_NodeCandidate_rejection(all[i]);
        int32_t latency = berth_v1_NodeCandidate_latency_class(all[i]);
        table_cell(&table, "%s", i == 0 && !rejection.size ? "*" : "");
        table_cell(&table, "%.*s", BERTH_TEXT_ARGS(berth_v1_NodeCandidate_node(all[i])));
        table_cell(&table, "%s", latency ? WORD(LatencyClass, latency) : "-");
        if (rejection.size) {
            table_cell(&table, "-");
            table_cell(&table, "%.*s", BERTH_TEXT_ARGS(rejection));
        } else {
            add_prediction(&table, all[i]);
        }
    }
    table_print(&table);
}

static void print_decision(const berth_v1_RouteDecision *decision)
{
    upb_StringView format = berth_v1_RouteDecision_format(decision);
    print_line("%.*s: a '%.*s' request for a %.*s%smodel",
               BERTH_TEXT_ARGS(berth_v1_RouteDecision_model(decision)),
               BERTH_TEXT_ARGS(berth_v1_RouteDecision_kind(decision)), BERTH_TEXT_ARGS(format),
               format.size ? " " : "");
    print_engines(decision);
    print_nodes(decision);
    const berth_v1_Placement *placement = berth_v1_RouteDecision_placement(decision);
    if (placement) {
        upb_StringView degraded = berth_v1_Placement_degraded(placement);
        print_line("It would run on node %.*s, device %.*s%s%.*s",
                   BERTH_TEXT_ARGS(berth_v1_Placement_node(placement)),
                   BERTH_TEXT_ARGS(berth_v1_Placement_device(placement)),
                   degraded.size ? "; degraded: " : "", BERTH_TEXT_ARGS(degraded));
    }
}

static bool run(Invocation *invocation)
{
    upb_Arena *arena = invocation->arena;
    berth_v1_Query *query = berth_v1_Query_new(arena);
    berth_v1_Request *request = berth_v1_Query_mutable_route(query, arena);
    berth_v1_Routing *routing = berth_v1_Request_mutable_routing(request, arena);
    Session session;
    if (!flag_to_field(invocation, "kind", "Request", request) ||
        !flag_to_field(invocation, "node", "Routing", routing) ||
        !flag_to_field(invocation, "engine", "Routing", routing) ||
        !flag_to_field(invocation, "preferred-runtime", "Routing", routing) ||
        !flag_to_field(invocation, "allow-fallback", "Routing", routing) ||
        !session_open(&session, invocation, invocation->operands[0])) {
        return false;
    }
    berth_v1_Request_set_model(request, berth_text(session.model));
    if (flag_value(invocation, "prompt")) {
        berth_v1_Message *message = berth_v1_Generate_add_messages(
            berth_v1_Request_mutable_generate(request, arena), arena);
        berth_v1_Message_set_role(message, berth_text("user"));
        berth_v1_Message_set_text(
            message, berth_text_mend(arena, berth_text(flag_value(invocation, "prompt"))));
    }
    const berth_v1_Answer *answer = session_ask(&session, query);
    session_close(&session);
    if (!answer) {
        return false;
    }
    const berth_v1_RouteDecision *decision = berth_v1_Answer_route(answer);
    if (flag_value(invocation, "json")) {
        PRINT_JSON(RouteDecision, decision);
    } else {
        print_decision(decision);
    }
    if (berth_v1_RouteDecision_has_refusal(decision)) {
        berth_error_from_message(&invocation->error, berth_v1_RouteDecision_refusal(decision));
    }
    return !berth_v1_RouteDecision_has_refusal(decision);
}

static const Flag FLAGS[] = {
    {"kind", "K", "The kind of request (default generate)", false},
    {"prompt", "TEXT", "Predict for this message, and for what is cached of it", false},
    {"node", "NAME", "Pin this node, as Berth-Node does", false},
    {"engine", "NAME", "Pin this engine, as Berth-Engine does", false},
    {"preferred-runtime", "R", "Prefer this runtime, as Berth-Runtime does", false},
    {"allow-fallback", NULL, "Take another node or engine if the pinned one cannot", false},
    FLAG_MODELS,
    FLAG_PLUGINS,
    FLAG_DEVICE,
    FLAG_JSON,
    {0},
};

const Command ROUTE_COMMAND = {
    .name = "route",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Show where a request would go, and why",
    .flags = FLAGS,
    .run = run,
    .uses_grid = true,
};

#include "cli/output.h"
#include "cli/session.h"

static void print_decision(const berth_v1_RouteDecision *decision)
{
    print_line("%.*s: a '%.*s' request for a %.*s model",
               BERTH_TEXT_ARGS(berth_v1_RouteDecision_model(decision)),
               BERTH_TEXT_ARGS(berth_v1_RouteDecision_kind(decision)),
               BERTH_TEXT_ARGS(berth_v1_RouteDecision_format(decision)));
    size_t count = 0;
    const berth_v1_RouteCandidate *const *all = berth_v1_RouteDecision_candidates(decision, &count);
    Table table = table_with((const char *[]){"", "ENGINE", "SCORE", "WHY", NULL});
    for (size_t i = 0; i < count; i++) {
        upb_StringView rejection = berth_v1_RouteCandidate_rejection(all[i]);
        table_cell(&table, "%s", i == 0 && berth_v1_RouteDecision_engine(decision).size ? "*" : "");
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
        !flag_to_field(invocation, "engine", "Routing", routing) ||
        !flag_to_field(invocation, "preferred-runtime", "Routing", routing) ||
        !flag_to_field(invocation, "allow-fallback", "Routing", routing) ||
        !session_open(&session, invocation, invocation->operands[0])) {
        return false;
    }
    berth_v1_Request_set_model(request, berth_text(session.model));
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
    {"engine", "NAME", "Pin this engine, as Berth-Engine does", false},
    {"preferred-runtime", "R", "Prefer this runtime, as Berth-Runtime does", false},
    {"allow-fallback", NULL, "Take another engine if the pinned one cannot", false},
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
};

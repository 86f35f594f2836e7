#include "base/text.h"
#include "cli/output.h"
#include "cli/session.h"
#include "grid/directory.h"

#include <sys/param.h>

static void add_work(Table *table, const berth_v1_Announcement *announcement)
{
    size_t count = 0;
    const berth_v1_Offer *const *offers =
        berth_v1_Inventory_offers(berth_v1_Announcement_inventory(announcement), &count);
    size_t open = 0;
    for (size_t i = 0; i < count; i++) {
        open += offer_is_open(offers[i]);
    }
    table_cell(table, "%zu of %zu", open, count);

    const berth_v1_Capability *const *can =
        berth_v1_Announcement_capabilities(announcement, &count);
    uint64_t free_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        free_bytes = MAX(free_bytes, berth_v1_Capability_free_gpu_bytes(can[i]));
    }
    table_cell(table, "%s", free_bytes ? size_text(free_bytes).text : "-");

    const berth_v1_Workload *const *work = berth_v1_Announcement_workloads(announcement, &count);
    unsigned requests = 0;
    for (size_t i = 0; i < count; i++) {
        requests += berth_v1_Workload_running(work[i]) + berth_v1_Workload_waiting(work[i]);
    }
    table_cell(table, "%u", requests);
}

static void add_row(Table *table, const berth_v1_GridNode *node, bool is_served, upb_Arena *arena)
{
    const berth_v1_Announcement *announcement = berth_v1_GridNode_announcement(node);
    upb_StringView problem = berth_v1_GridNode_problem(node);
    bool is_self = berth_v1_GridNode_self(node);
    table_cell(table, "%.*s", BERTH_TEXT_ARGS(berth_v1_GridNode_name(node)));
    if (is_self && !is_served) {
        announcement = NULL;
        problem = berth_text("'berth serve' is not running here");
    }
    if (!announcement) {
        for (int i = 0; i < 4; i++) {
            table_cell(table, "-");
        }
    } else {
        table_cell(table, is_self ? "%s" : "%s, %.1f ms",
                   WORD(LatencyClass, berth_v1_GridNode_latency_class(node)),
                   1000 * berth_v1_GridNode_round_trip_seconds(node));
        add_work(table, announcement);
    }
    size_t count = 0;
    const upb_StringView *addresses = berth_v1_GridNode_addresses(node, &count);
    table_cell(table, "%s", join_texts(addresses, MIN(count, 2), arena));
    table_cell(table, "%.*s", BERTH_TEXT_ARGS(problem.size ? problem : berth_text("ready")));
}

static void print_status(const berth_v1_GridStatus *status, bool is_served, upb_Arena *arena)
{
    size_t count = 0;
    const berth_v1_GridNode *const *nodes = berth_v1_GridStatus_nodes(status, &count);
    upb_StringView problem = berth_v1_GridStatus_problem(status);
    if (count) {
        print_line("This machine is '%.*s'. '%.*s' holds the grid's key.",
                   BERTH_TEXT_ARGS(berth_v1_GridStatus_member(status)),
                   BERTH_TEXT_ARGS(berth_v1_GridStatus_authority(status)));
        Table table = table_with((const char *[]){"NODE", "LATENCY", "SHARED MODELS", "GPU FREE",
                                                  "REQUESTS", "ADDRESS", "STATE", NULL});
        for (size_t i = 0; i < count; i++) {
            add_row(&table, nodes[i], is_served, arena);
        }
        table_print(&table);
    } else if (!problem.size) {
        print_line("This machine is in no grid; 'berth grid init' starts one.");
    }
    if (problem.size) {
        print_line("Problem: %.*s", BERTH_TEXT_ARGS(problem));
    }
}

static bool run(Invocation *invocation)
{
    berth_v1_Query *query = berth_v1_Query_new(invocation->arena);
    berth_v1_Query_mutable_grid(query, invocation->arena);
    const berth_v1_Answer *answer = session_ask_once(invocation, query);
    Daemon daemon;
    if (answer && flag_value(invocation, "json")) {
        PRINT_JSON(GridStatus, berth_v1_Answer_grid(answer));
    } else if (answer) {
        print_status(berth_v1_Answer_grid(answer), daemon_find(&daemon, invocation->arena),
                     invocation->arena);
    }
    return answer != NULL;
}

const Command GRID_STATUS_COMMAND = {
    .name = "grid status",
    .operands = "",
    .summary = "Show the grid's nodes, as this one sees them",
    .flags = (const Flag[]){FLAG_JSON, {0}},
    .run = run,
    .uses_grid = true,
};

#include "base/text.h"
#include "cli/command.h"
#include "cli/daemon.h"
#include "cli/output.h"

static void add_row(Table *table, const berth_v1_ResidentModel *model)
{
    const berth_v1_Placement *placement = berth_v1_ResidentModel_placement(model);
    const berth_v1_MemoryPlan *memory = berth_v1_ResidentModel_memory(model);
    table_cell(table, "%.*s", BERTH_TEXT_ARGS(berth_v1_Placement_model(placement)));
    table_cell(table, "%.*s", BERTH_TEXT_ARGS(berth_v1_Placement_node(placement)));
    table_cell(table, "%s", WORD(ModelState, berth_v1_ResidentModel_state(model)));
    table_cell(table, "%.*s", BERTH_TEXT_ARGS(berth_v1_Placement_engine(placement)));
    table_cell(table, "%.*s", BERTH_TEXT_ARGS(berth_v1_Placement_device(placement)));
    table_cell(table, "%s", memory ? size_text(berth_v1_MemoryPlan_total_bytes(memory)).text : "");
    table_cell(table, "%u", berth_v1_ResidentModel_context(model));
    table_cell(table, "%u", berth_v1_ResidentModel_running(model));
    table_cell(table, "%u", berth_v1_ResidentModel_waiting(model));
    table_cell(table, "%.*s", BERTH_TEXT_ARGS(berth_v1_Placement_degraded(placement)));
}

static bool run(Invocation *invocation)
{
    upb_Arena *arena = invocation->arena;
    const berth_v1_NodeStatus *status = berth_v1_NodeStatus_new(arena);
    Daemon daemon;
    bool is_running = daemon_find(&daemon, arena);
    if (is_running) {
        berth_v1_Query *query = berth_v1_Query_new(arena);
        berth_v1_Query_mutable_node(query, arena);
        const berth_v1_Answer *answer = daemon_ask(&daemon, query, arena, &invocation->error);
        if (!answer) {
            return false;
        }
        status = berth_v1_Answer_node(answer);
    }
    size_t count = 0;
    const berth_v1_ResidentModel *const *models = berth_v1_NodeStatus_models(status, &count);
    size_t others = 0;
    const berth_v1_ResidentModel *const *elsewhere = berth_v1_NodeStatus_elsewhere(status, &others);
    if (flag_value(invocation, "json")) {
        PRINT_JSON(NodeStatus, status);
    } else if (!count && !others) {
        print_line("No model is loaded%s.", is_running ? "" : ": 'berth serve' is not running");
    } else {
        Table table =
            table_with((const char *[]){"MODEL", "NODE", "STATE", "ENGINE", "DEVICE", "AT MOST",
                                        "CONTEXT", "RUNNING", "WAITING", "DEGRADED", NULL});
        for (size_t i = 0; i < count + others; i++) {
            add_row(&table, i < count ? models[i] : elsewhere[i - count]);
        }
        table_print(&table);
    }
    return true;
}

const Command PS_COMMAND = {
    .name = "ps",
    .operands = "",
    .summary = "Show what is loaded, and where",
    .flags = (const Flag[]){FLAG_JSON, {0}},
    .run = run,
};

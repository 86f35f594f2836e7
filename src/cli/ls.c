#include "base/text.h"
#include "cli/output.h"
#include "cli/session.h"

static void add_row(Table *table, const berth_v1_ListedModel *listed, upb_Arena *arena)
{
    const berth_v1_Model *model = berth_v1_ListedModel_model(listed);
    const berth_v1_ModelSource *source = berth_v1_Model_source(model);
    const berth_v1_HubSource *hub = source ? berth_v1_ModelSource_hub(source) : NULL;
    table_cell(table, "%.*s", BERTH_TEXT_ARGS(berth_v1_Model_name(model)));
    table_cell(table, "%.*s", BERTH_TEXT_ARGS(berth_v1_Model_format(model)));
    table_cell(table, "%s", size_text(berth_v1_Model_size_bytes(model)).text);
    if (berth_v1_Model_has_problem(model)) {
        table_cell(table, "unusable: %.*s",
                   BERTH_TEXT_ARGS(berth_v1_Error_message(berth_v1_Model_problem(model))));
    } else if (hub) {
        table_cell(table, "%.*s %.*s", BERTH_TEXT_ARGS(berth_v1_HubSource_repository(hub)),
                   BERTH_TEXT_ARGS(berth_v1_HubSource_quantization(hub)));
    } else if (!source) {
        size_t count = 0;
        const upb_StringView *nodes = berth_v1_ListedModel_nodes(listed, &count);
        table_cell(table, "the grid, on %s", join_texts(nodes, count, arena));
    } else if (berth_v1_ModelSource_has_peer(source)) {
        table_cell(table, "the node %.*s",
                   BERTH_TEXT_ARGS(berth_v1_PeerSource_node(berth_v1_ModelSource_peer(source))));
    } else {
        table_cell(table, "%.*s", BERTH_TEXT_ARGS(berth_v1_ModelSource_folder(source)));
    }
}

static bool run(Invocation *invocation)
{
    berth_v1_Query *query = berth_v1_Query_new(invocation->arena);
    berth_v1_Query_mutable_models(query, invocation->arena);
    const berth_v1_Answer *answer = session_ask_once(invocation, query);
    if (!answer) {
        return false;
    }
    size_t count = 0;
    const berth_v1_ListedModel *const *models =
        berth_v1_ModelList_models(berth_v1_Answer_models(answer), &count);
    if (flag_value(invocation, "json")) {
        PRINT_JSON(ModelList, berth_v1_Answer_models(answer));
    } else if (!count) {
        print_line("There is no model yet; 'berth pull REPO' fetches one.");
    } else {
        Table table = table_with((const char *[]){"NAME", "FORMAT", "SIZE", "FROM", NULL});
        for (size_t i = 0; i < count; i++) {
            add_row(&table, models[i], invocation->arena);
        }
        table_print(&table);
    }
    return true;
}

const Command LS_COMMAND = {
    .name = "ls",
    .operands = "",
    .summary = "List the models",
    .flags = (const Flag[]){FLAG_MODELS, FLAG_PLUGINS, FLAG_JSON, {0}},
    .run = run,
};

#include "cli/command.h"
#include "cli/daemon.h"

static bool run(Invocation *invocation)
{
    upb_Arena *arena = invocation->arena;
    Daemon daemon;
    if (!daemon_find(&daemon, arena)) {
        return BERTH_FAIL(&invocation->error, NOT_FOUND, "'berth serve' is not running");
    }
    berth_v1_Query *query = berth_v1_Query_new(arena);
    const char *name = invocation->operand_count ? invocation->operands[0] : "";
    berth_v1_ModelName_set_model(berth_v1_Query_mutable_stop(query, arena),
                                 berth_text_mend(arena, berth_text(name)));
    return daemon_ask(&daemon, query, arena, &invocation->error) != NULL;
}

const Command STOP_COMMAND = {
    .name = "stop",
    .operands = "[MODEL]",
    .most_operands = 1,
    .summary = "Unload a model, or all, once their work is done",
    .flags = (const Flag[]){{0}},
    .run = run,
};

#include "cli/output.h"
#include "cli/session.h"

#define JOIN(capabilities, field, arena) \
    join_field(berth_v1_Capabilities_##field, capabilities, arena)

static const char *join_field(const upb_StringView *(*field)(const berth_v1_Capabilities *,
                                                             size_t *),
                              const berth_v1_Capabilities *capabilities, upb_Arena *arena)
{
    size_t count = 0;
    const upb_StringView *texts = field(capabilities, &count);
    return join_texts(texts, count, arena);
}

static void print_capabilities(const berth_v1_Capabilities *capabilities, upb_Arena *arena)
{
    size_t count = 0;
    const int32_t *runtimes = berth_v1_Capabilities_runtimes(capabilities, &count);
    const char *readable = JOIN(capabilities, readable_formats, arena);
    print_line("  kinds     %s", JOIN(capabilities, kinds, arena));
    print_line("  formats   %s%s%s", JOIN(capabilities, native_formats, arena),
               *readable ? "; also reads " : "", readable);
    print_line("  runtimes  %s", count ? join_runtimes(runtimes, count, arena) : "any");
}

static void print_check(const berth_v1_EngineCheck *check)
{
    size_t count = 0;
    const berth_v1_EngineDevice *const *devices = berth_v1_EngineCheck_devices(check, &count);
    for (size_t i = 0; i < count; i++) {
        print_line("  device    %.*s: %.*s",
                   BERTH_TEXT_ARGS(berth_v1_EngineDevice_name(devices[i])),
                   BERTH_TEXT_ARGS(berth_v1_EngineDevice_description(devices[i])));
    }
    if (berth_v1_EngineCheck_detail(check).size) {
        print_line("  build     %.*s", BERTH_TEXT_ARGS(berth_v1_EngineCheck_detail(check)));
    }
}

static void print_engine(const berth_v1_EngineInfo *engine, upb_Arena *arena)
{
    if (berth_v1_EngineInfo_has_capabilities(engine)) {
        print_line("%.*s %.*s, priority %d", BERTH_TEXT_ARGS(berth_v1_EngineInfo_name(engine)),
                   BERTH_TEXT_ARGS(berth_v1_EngineInfo_version(engine)),
                   berth_v1_EngineInfo_priority(engine));
        print_capabilities(berth_v1_EngineInfo_capabilities(engine), arena);
    } else {
        print_line("(not loaded)");
    }
    if (berth_v1_EngineInfo_has_check(engine)) {
        print_check(berth_v1_EngineInfo_check(engine));
    }
    print_line("  from      %.*s", BERTH_TEXT_ARGS(berth_v1_EngineInfo_source(engine)));
    const berth_v1_Error *problem = berth_v1_EngineInfo_problem(engine);
    if (problem) {
        print_line("  unused    %s: %.*s", WORD(ErrorCode, berth_v1_Error_code(problem)),
                   BERTH_TEXT_ARGS(berth_v1_Error_message(problem)));
    }
}

static bool run(Invocation *invocation)
{
    berth_v1_Query *query = berth_v1_Query_new(invocation->arena);
    berth_v1_Query_mutable_engines(query, invocation->arena);
    const berth_v1_Answer *answer = session_ask_once(invocation, query);
    if (!answer) {
        return false;
    }
    if (flag_value(invocation, "json")) {
        PRINT_JSON(EngineList, berth_v1_Answer_engines(answer));
        return true;
    }
    size_t count = 0;
    const berth_v1_EngineInfo *const *engines =
        berth_v1_EngineList_engines(berth_v1_Answer_engines(answer), &count);
    for (size_t i = 0; i < count; i++) {
        print_engine(engines[i], invocation->arena);
    }
    if (!count) {
        print_line("No engine is installed.");
    }
    return true;
}

const Command ENGINES_COMMAND = {
    .name = "engines",
    .operands = "",
    .summary = "List the engines, and why any is not in use",
    .flags = (const Flag[]){FLAG_PLUGINS, FLAG_VERBOSE, FLAG_JSON, {0}},
    .run = run,
};

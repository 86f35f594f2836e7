#include "base/text.h"
#include "cli/chart.h"
#include "cli/output.h"
#include "cli/session.h"
#include "fit/gate.h"

#include <string.h>

static bool read_cards(Invocation *invocation, berth_v1_FitQuery *question)
{
    char *sizes =
        (char *)berth_text_copy(invocation->arena, berth_text(flag_value(invocation, "vram"))).data;
    char *rest = NULL;
    for (char *size = strtok_r(sizes, ",", &rest); size; size = strtok_r(NULL, ",", &rest)) {
        uint64_t bytes = 0;
        if (!parse_size(size, &bytes)) {
            invocation->is_misused = true;
            return BERTH_FAIL(&invocation->error, INVALID_REQUEST,
                              "--vram: '%s' is not a size such as 24GiB", size);
        }
        berth_v1_FitQuery_add_vram_bytes(question, bytes, invocation->arena);
        berth_v1_FitQuery_set_runtime(question, berth_v1_RUNTIME_CUDA);
    }
    return flag_to_field(invocation, "runtime", "FitQuery", question);
}

static bool read_flags(Invocation *invocation, berth_v1_FitQuery *question)
{
    static const char *const SETTINGS[] = {"context", "parallel", "cache-type", "device",
                                           "experts-in-ram"};
    berth_v1_ModelSettings *settings =
        berth_v1_FitQuery_mutable_settings(question, invocation->arena);
    for (size_t i = 0; i < COUNT_OF(SETTINGS); i++) {
        if (!flag_to_field(invocation, SETTINGS[i], "ModelSettings", settings)) {
            return false;
        }
    }
    return read_cards(invocation, question);
}

static bool run(Invocation *invocation)
{
    berth_v1_Query *query = berth_v1_Query_new(invocation->arena);
    berth_v1_FitQuery *question = berth_v1_Query_mutable_fit(query, invocation->arena);
    Session session;
    if (!read_flags(invocation, question) ||
        !session_open(&session, invocation, invocation->operands[0])) {
        return false;
    }
    berth_v1_FitQuery_set_model(question, berth_text(session.model));
    const berth_v1_Answer *answer = session_ask(&session, query);
    session_close(&session);
    if (!answer) {
        return false;
    }
    const berth_v1_Verdict *verdict = berth_v1_Answer_fit(answer);
    if (flag_value(invocation, "json")) {
        PRINT_JSON(Verdict, verdict);
    } else {
        chart_print(verdict);
    }
    return verdict_passes(verdict);
}

static const Flag FLAGS[] = {
    {"context", "N", "Tokens in one stream (default: what Berth would choose)", false},
    {"parallel", "N", "Streams at once; with --context, each gets the whole of it", false},
    {"cache-type", "TYPE", "f16, q8_0 or q4_0", false},
    {"device", "auto|gpu|any", "Whether a degraded run would do", false},
    {"experts-in-ram", NULL, "Keep a mixture of experts' experts in system memory", false},
    {"vram", "SIZE[,SIZE]", "Ask about cards that are not here", false},
    {"runtime", "R", "Theirs: cuda (the default), metal, vulkan or hip", false},
    FLAG_MODELS,
    FLAG_PLUGINS,
    FLAG_VERBOSE,
    FLAG_JSON,
    {0},
};

const Command FIT_COMMAND = {
    .name = "fit",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Show whether a model fits wholly on the GPU",
    .flags = FLAGS,
    .run = run,
};

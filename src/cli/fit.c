#include "base/text.h"
#include "cli/chart.h"
#include "cli/meter.h"
#include "cli/output.h"
#include "cli/preview_fit.h"
#include "fit/gate.h"
#include "pull/preview.h"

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

/* After `invocation->error` has said why the model is not to be had here. */
static const berth_v1_Verdict *look_on_hub(Invocation *invocation, berth_v1_FitQuery *question)
{
    Preview preview = {.name = invocation->operands[0], .may_convert = true};
    HubName name;
    berth_error error;
    if (invocation->error.code != berth_v1_ERROR_CODE_MODEL_NOT_FOUND ||
        !hub_parse_name(preview.name, &name, invocation->arena, &error)) {
        return NULL;
    }
    Meter meter;
    Progress progress = meter_start(&meter);
    bool ok = preview_open(&preview, &progress, invocation->arena, &invocation->error) ||
              berth_error_wrap(&invocation->error, "'%s' is not here, so the hub was asked",
                               preview.name);
    meter_clear(&meter);
    const berth_v1_Verdict *verdict =
        ok ? preview_fit(invocation, question, preview.model, ROOM_NOW) : NULL;
    preview_close(&preview);
    if (verdict) {
        invocation->error = (berth_error){0};
    }
    return verdict;
}

static bool run(Invocation *invocation)
{
    berth_v1_FitQuery *question = berth_v1_FitQuery_new(invocation->arena);
    Session session;
    if (!read_flags(invocation, question) ||
        !session_open(&session, invocation, invocation->operands[0])) {
        return false;
    }
    berth_v1_FitQuery_set_model(question, berth_text(session.model));
    const berth_v1_Verdict *verdict = ask_fit(&session, question);
    session_close(&session);
    verdict = verdict ? verdict : look_on_hub(invocation, question);
    if (!verdict) {
        return false;
    }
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
    .summary = "Show whether a model, here or on the hub, fits wholly on the GPU",
    .flags = FLAGS,
    .run = run,
};

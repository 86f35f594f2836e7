#include "fit/gate_private.h"

#include "base/text.h"

#include <ctype.h>

berth_v1_Reason *reason_new(upb_Arena *arena, const char *code, const char *format, ...)
{
    berth_buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    berth_buffer_vformat(&text, format, arguments);
    va_end(arguments);
    berth_v1_Reason *reason = berth_v1_Reason_new(arena);
    berth_v1_Reason_set_code(reason, berth_text(code));
    berth_v1_Reason_set_message(reason, berth_text_copy(arena, berth_text(text.data)));
    berth_buffer_free(&text);
    return reason;
}

void verdict_add_reason(berth_v1_Verdict *verdict, const berth_v1_Reason *reason, upb_Arena *arena)
{
    size_t count = 0;
    berth_v1_Verdict_reasons(verdict, &count);
    berth_v1_Verdict_resize_reasons(verdict, count + 1, arena)[count] = (berth_v1_Reason *)reason;
}

void verdict_suggest(berth_v1_Verdict *verdict, const berth_v1_Reason *reason, upb_Arena *arena)
{
    size_t count = 0;
    berth_v1_Verdict_suggestions(verdict, &count);
    berth_v1_Verdict_resize_suggestions(verdict, count + 1, arena)[count] =
        (berth_v1_Reason *)reason;
}

static const char *device_names(const Gate *gate, const Layout *layout)
{
    upb_StringView names = berth_text(layout->gpus ? "" : "system memory");
    for (size_t i = 0; i < layout->gpus; i++) {
        names =
            berth_text_format(gate->arena, "%s%s%.*s", names.data, i ? " and " : "",
                              BERTH_TEXT_ARGS(berth_v1_Gpu_name(target_of(gate, layout, i)->gpu)));
    }
    return names.data;
}

static upb_StringView device_label(const Gate *gate, const Layout *layout)
{
    upb_StringView label = berth_text_format(gate->arena, "%s", layout->gpus ? "" : "cpu");
    for (size_t i = 0; i < layout->gpus; i++) {
        label = berth_text_format(gate->arena, "%s%s%.*s", label.data, i ? "," : "",
                                  BERTH_TEXT_ARGS(target_of(gate, layout, i)->device));
    }
    for (char *letter = (char *)label.data; *letter; letter++) {
        *letter = (char)tolower((unsigned char)*letter);
    }
    return label;
}

/* Summed over the layout's own devices. */
static uint64_t on_devices(const Gate *gate, const Layout *layout, const Amounts *amounts)
{
    uint64_t sum = layout->gpus ? 0 : amounts->bytes[SYSTEM_POOL];
    for (size_t i = 0; i < layout->gpus; i++) {
        sum += amounts->bytes[target_of(gate, layout, i)->pool];
    }
    return sum;
}

void explain_trial(const Gate *gate, const Trial *trial, berth_v1_Verdict *verdict)
{
    const FitInput *input = gate->input;
    const Layout *layout = &trial->layout;
    berth_v1_Evidence *evidence = berth_v1_Verdict_mutable_evidence(verdict, gate->arena);
    berth_v1_Evidence_set_model(evidence, berth_v1_Model_name(input->model));
    berth_v1_Evidence_set_engine(evidence, berth_v1_EngineInfo_name(input->engine));
    if (gate->info) {
        berth_v1_Evidence_set_info(evidence, BERTH_CLONE(ModelInfo, gate->info, gate->arena));
        berth_v1_Evidence_set_layers(evidence, berth_v1_ModelInfo_layers(gate->info));
    }
    if (!trial->plan) {
        return;
    }
    berth_v1_Verdict_set_plan(verdict, trial->plan);
    berth_v1_Verdict_set_options(verdict, trial->options);
    int32_t runtime = layout->gpus ? gate->targets.runtime : berth_v1_RUNTIME_CPU;
    uint32_t layers = layout->is_split ? layout->gpu_layers : berth_v1_Evidence_layers(evidence);
    Amounts left = amounts_minus(input->free_at_most, &trial->footprint.peak);
    berth_v1_Evidence_set_backend(evidence,
                                  berth_text_copy(gate->arena, berth_text(WORD(Runtime, runtime))));
    berth_v1_Evidence_set_device(evidence, device_label(gate, layout));
    berth_v1_Evidence_set_device_name(evidence, berth_text(device_names(gate, layout)));
    berth_v1_Evidence_set_gpu_layers(evidence, layout->gpus ? layers : 0);
    berth_v1_Evidence_set_context(evidence, berth_v1_LoadOptions_context(trial->options));
    berth_v1_Evidence_set_available_bytes(evidence, on_devices(gate, layout, &input->free_at_most));
    berth_v1_Evidence_set_headroom_bytes(evidence, on_devices(gate, layout, &left));
    berth_v1_Evidence_set_evicts(
        evidence, trial_can_run(gate, trial) &&
                      amounts_slack(&input->free_now, &trial->footprint.reserved) < 0);
}

void explain_gpu_shortage(Gate *gate, const Trial *trial, berth_v1_Verdict *verdict)
{
    const Amounts *budget = &gate->input->free_at_most;
    Amounts shortage = amounts_minus(trial->footprint.peak, budget);
    uint64_t lacking = on_devices(gate, &trial->layout, &shortage);
    if (!lacking) {
        return;
    }
    Trial split = trial_most_layers(gate, trial->layout, budget);
    Amounts still_lacking = amounts_minus(split.footprint.peak, budget);
    bool any_fit = split.plan && !on_devices(gate, &split.layout, &still_lacking);
    uint32_t all = berth_v1_ModelInfo_layers(gate->info);
    uint32_t layers = any_fit ? split.layout.gpu_layers : 0;
    berth_v1_Reason *reason =
        reason_new(gate->arena, "partial_gpu_split",
                   "at a context of %u it needs %s on %s, where %s is free: %s short; %u of %u "
                   "layers would fit",
                   berth_v1_LoadOptions_context(trial->options),
                   size_text(berth_v1_MemoryPlan_total_bytes(trial->plan)).text,
                   device_names(gate, &trial->layout),
                   size_text(on_devices(gate, &trial->layout, budget)).text,
                   size_text(lacking).text, layers, all);
    berth_v1_Reason_set_bytes_short(reason, lacking);
    berth_v1_Reason_set_layers_that_fit(reason, layers);
    verdict_add_reason(verdict, reason, gate->arena);
}

void explain_unsupported(const Gate *gate, const Trial *trial, berth_v1_Verdict *verdict)
{
    for (size_t i = 0; i < trial_unsupported(trial); i++) {
        upb_StringView operation = berth_v1_MemoryPlan_unsupported_operations(trial->plan, NULL)[i];
        verdict_add_reason(verdict,
                           reason_new(gate->arena, "unsupported_layer",
                                      "the %s backend would hand %.*s to the CPU",
                                      WORD(Runtime, gate->targets.runtime),
                                      BERTH_TEXT_ARGS(operation)),
                           gate->arena);
    }
}

void explain_ram_shortage(const Gate *gate, const Trial *trial, berth_v1_Verdict *verdict)
{
    uint64_t needed = trial->footprint.peak.bytes[SYSTEM_POOL];
    uint64_t room = gate->input->free_at_most.bytes[SYSTEM_POOL];
    if (needed > room) {
        berth_v1_Reason *reason =
            reason_new(gate->arena, "insufficient_ram",
                       "it needs %s of system memory, where %s is free: %s short",
                       size_text(needed).text, size_text(room).text, size_text(needed - room).text);
        berth_v1_Reason_set_bytes_short(reason, needed - room);
        verdict_add_reason(verdict, reason, gate->arena);
    }
}

void verdict_to_error(const berth_v1_Verdict *verdict, berth_error *error)
{
    berth_buffer text = {0};
    berth_buffer_format(
        &text, "%.*s cannot run here",
        BERTH_TEXT_ARGS(berth_v1_Evidence_model(berth_v1_Verdict_evidence(verdict))));
    size_t count = 0;
    const berth_v1_Reason *const *reasons = berth_v1_Verdict_reasons(verdict, &count);
    bool unreadable =
        count && berth_text_is(berth_v1_Reason_code(reasons[0]), "metadata_unreadable");
    for (size_t i = 0; i < count; i++) {
        berth_buffer_format(&text, "%s %.*s (%.*s)", i ? ";" : ":",
                            BERTH_TEXT_ARGS(berth_v1_Reason_message(reasons[i])),
                            BERTH_TEXT_ARGS(berth_v1_Reason_code(reasons[i])));
    }
    reasons = berth_v1_Verdict_suggestions(verdict, &count);
    for (size_t i = 0; i < count; i++) {
        berth_buffer_format(&text, "%s %.*s", i ? ";" : ". What would help:",
                            BERTH_TEXT_ARGS(berth_v1_Reason_message(reasons[i])));
    }
    berth_error_set(error,
                    unreadable ? berth_v1_ERROR_CODE_BAD_MODEL : berth_v1_ERROR_CODE_NO_ROUTE, "%s",
                    text.data);
    berth_buffer_free(&text);
}

bool placement_uses_cpu(const berth_v1_Placement *placement)
{
    return berth_text_is(berth_v1_Placement_device(placement), "cpu") ||
           berth_v1_Placement_degraded(placement).size;
}

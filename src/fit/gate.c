#include "fit/gate_private.h"

/* The ways down from a run wholly on the GPUs, in order. The last is the CPU, fit or not. */
static Trial degrade(Gate *gate, const Trial *whole, Layout base, Range range)
{
    if (!gate->targets.reachable || !whole->plan) {
        return layout_size_cache(gate, base, range);
    }
    if (trial_can_run(gate, whole)) {
        return *whole; /* Only some operations run on the CPU. */
    }
    if (berth_v1_ModelInfo_experts(gate->info)) {
        Layout layout = base;
        layout.experts_in_ram = true;
        Trial trial = layout_on_gpus(gate, layout, range);
        if (trial_can_run(gate, &trial)) {
            return trial;
        }
    }
    /* A file's size does not tell what a layer takes. */
    bool knows_layers = gate->input->described || !berth_v1_MemoryPlan_estimate(whole->plan);
    const uint32_t caches[] = {range.fair, range.least};
    for (size_t i = 0; i < 2 && knows_layers; i++) {
        Layout layout = whole->layout;
        layout.cache_tokens = caches[i];
        Trial trial = trial_most_layers(gate, layout, &gate->input->free_at_most);
        if (trial_can_run(gate, &trial)) {
            return trial;
        }
    }
    return layout_size_cache(gate, base, range);
}

static bool is_generative(const berth_v1_ModelInfo *info)
{
    size_t count = 0;
    const upb_StringView *kinds = berth_v1_ModelInfo_kinds(info, &count);
    return berth_text_in(berth_text("generate"), kinds, count) ||
           berth_text_in(berth_text("vision"), kinds, count) ||
           berth_text_in(berth_text("diffuse"), kinds, count);
}

static bool may_degrade(const Gate *gate)
{
    int32_t policy = berth_v1_ModelSettings_device(gate->input->settings);
    if (policy == berth_v1_DEVICE_POLICY_GPU || policy == berth_v1_DEVICE_POLICY_ANY) {
        return policy == berth_v1_DEVICE_POLICY_ANY;
    }
    return !gate->targets.expected || (gate->info && !is_generative(gate->info));
}

static upb_StringView why_degraded(const Gate *gate, const Trial *trial)
{
    const Layout *layout = &trial->layout;
    if (!layout->gpus) {
        const berth_v1_Reason *obstacle = gate->targets.obstacle;
        upb_StringView why = obstacle ? berth_v1_Reason_message(obstacle)
                                      : berth_text("the model does not fit on the GPU");
        return is_generative(gate->info)
                   ? berth_text_format(gate->arena, "on the CPU: %.*s", BERTH_TEXT_ARGS(why))
                   : berth_text("");
    }
    if (layout->is_split) {
        return berth_text_format(gate->arena, "only %u of %u layers fit on the GPU",
                                 layout->gpu_layers, berth_v1_ModelInfo_layers(gate->info));
    }
    if (layout->experts_in_ram) {
        return berth_text("the experts are in system memory");
    }
    return berth_text(trial_unsupported(trial) ? "some operations run on the CPU" : "");
}

static Trial try_gpus(Gate *gate, Layout base, Range range)
{
    Targets *targets = &gate->targets;
    if (!targets->count || (!targets->reachable && may_degrade(gate))) {
        return (Trial){0};
    }
    Trial trial = layout_on_gpus(gate, base, range);
    /* If the fault is the file's, the dry run for the CPU finds it again. */
    if (gate->failure && may_degrade(gate)) {
        targets->reachable = false;
        targets->obstacle =
            reason_new(gate->arena, "no_gpu_backend", "the dry run for the GPU failed: %.*s",
                       BERTH_TEXT_ARGS(berth_v1_Error_message(gate->failure)));
        gate->failure = NULL;
        return (Trial){0};
    }
    return trial;
}

/* For a model that may not run degraded. */
static void refuse_whole(Gate *gate, const Trial *whole, const Trial *lesser,
                         berth_v1_Verdict *verdict)
{
    explain_unsupported(gate, whole, verdict);
    explain_gpu_shortage(gate, whole, verdict);
    explain_ram_shortage(gate, whole, verdict);
    suggest_remedies(gate, whole, verdict);
    if (trial_can_run(gate, lesser)) {
        verdict_suggest(
            verdict,
            reason_new(gate->arena, "device",
                       "'device: any' (--device any) allows a degraded run (%s)",
                       lesser->layout.gpus ? why_degraded(gate, lesser).data : "on the CPU"),
            gate->arena);
    }
}

/* Returns the trial that the verdict is about. */
static Trial judge(Gate *gate, berth_v1_Verdict *verdict)
{
    const berth_v1_ModelSettings *settings = gate->input->settings;
    Range range = layout_range(gate);
    Layout base = {
        .context = range.context,
        .cache_type = berth_v1_ModelSettings_cache_type(settings),
        .experts_in_ram = berth_v1_ModelSettings_experts_in_ram(settings) &&
                          berth_v1_ModelInfo_experts(gate->info),
    };
    Trial whole = try_gpus(gate, base, range);
    if (gate->targets.reachable && trial_can_run(gate, &whole) && !trial_unsupported(&whole)) {
        return whole;
    }
    Trial lesser = degrade(gate, &whole, base, range);
    if (may_degrade(gate) && trial_can_run(gate, &lesser)) {
        return lesser;
    }
    if (gate->targets.obstacle && (gate->targets.expected || !may_degrade(gate))) {
        verdict_add_reason(verdict, gate->targets.obstacle, gate->arena);
    }
    if (!may_degrade(gate)) {
        refuse_whole(gate, &whole, &lesser, verdict);
        return whole;
    }
    if (gate->targets.expected) {
        explain_gpu_shortage(gate, &whole, verdict);
    }
    explain_ram_shortage(gate, &lesser, verdict);
    if (!suggest_remedies(gate, &whole, verdict)) {
        suggest_remedies(gate, &lesser, verdict);
    }
    return lesser;
}

static void add_notes(const Gate *gate, berth_v1_Verdict *verdict)
{
    uint32_t asked = berth_v1_ModelSettings_context(gate->input->settings);
    uint32_t trained = gate->info ? berth_v1_ModelInfo_trained_context(gate->info) : 0;
    if (trained && asked > trained) {
        berth_v1_Verdict_add_notes(
            verdict,
            berth_text_format(gate->arena,
                              "the context is %u, not %u: the model is trained to no more", trained,
                              asked),
            gate->arena);
    }
    Amounts totals = amounts_total(gate->input->hardware);
    for (size_t i = 0; i < gate->targets.count; i++) {
        if (totals.bytes[gate->targets.items[i].pool] < SMALLEST_GPU) {
            berth_v1_Verdict_add_notes(
                verdict, berth_text("Berth would not use a real card of under 2 GiB"), gate->arena);
            break;
        }
    }
}

FitResult fit_decide(const FitInput *input, upb_Arena *arena)
{
    Gate gate = {
        .input = input,
        .arena = arena,
        .info = berth_v1_Reply_info(input->inspection),
        .failure = berth_v1_Reply_error(input->inspection),
    };
    if (!gate.info && !gate.failure) {
        gate.info = berth_v1_ModelInfo_new(arena);
    }
    targets_find(&gate);
    berth_v1_Verdict *verdict = berth_v1_Verdict_new(arena);
    Trial trial = gate.info ? judge(&gate, verdict) : (Trial){0};
    if (gate.missing) {
        return (FitResult){.missing = gate.missing};
    }
    if (gate.failure) {
        trial = (Trial){0};
        verdict = berth_v1_Verdict_new(arena);
        verdict_add_reason(verdict,
                           reason_new(arena, "metadata_unreadable", "%.*s",
                                      BERTH_TEXT_ARGS(berth_v1_Error_message(gate.failure))),
                           arena);
        if (gate.targets.obstacle && !may_degrade(&gate)) {
            verdict_add_reason(verdict, gate.targets.obstacle, arena);
        }
    }
    explain_trial(&gate, &trial, verdict);
    add_notes(&gate, verdict);
    size_t reasons = 0;
    berth_v1_Verdict_reasons(verdict, &reasons);
    berth_v1_Verdict_set_verdict(verdict, berth_text(reasons ? "block" : "pass"));
    if (!reasons) {
        berth_v1_Verdict_set_degraded(verdict, why_degraded(&gate, &trial));
    }
    return (FitResult){.verdict = verdict, .footprint = trial.footprint};
}

bool verdict_passes(const berth_v1_Verdict *verdict)
{
    return berth_text_is(berth_v1_Verdict_verdict(verdict), "pass");
}

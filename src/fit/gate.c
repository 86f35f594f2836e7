#include "fit/gate_private.h"

#include "base/list.h"

#include <sys/param.h>

enum {
    LEAST_CONTEXT = 2048, /* Below this a model is not worth choosing unasked. */
    FAIR_CONTEXT = 8192,  /* Worth unloading another model for. */
    SHARED_CACHE = 32768, /* Lets streams of a short-context model run side by side. */
};

/* Sizes of the cache, in tokens. */
typedef struct {
    uint32_t context;
    uint32_t least;
    uint32_t fair;
    uint32_t most;
} Range;

static Range find_range(const Gate *gate)
{
    const berth_v1_ModelSettings *settings = gate->input->settings;
    uint32_t trained = berth_v1_ModelInfo_trained_context(gate->info);
    uint32_t context = berth_v1_ModelSettings_context(settings);
    if (context && trained) {
        context = MIN(context, trained);
        uint32_t tokens = context * MAX(berth_v1_ModelSettings_parallel(settings), 1);
        return (Range){context, tokens, tokens, tokens};
    }
    /* A request that has outgrown the context will grow on: leave it room to double. */
    uint32_t needed = MIN(gate->input->least_context, trained);
    return (Range){
        .context = trained,
        .least = MIN(trained, MAX(LEAST_CONTEXT, roundup(needed, TOKEN_STEP))),
        .fair = MIN(trained, MAX(FAIR_CONTEXT, roundup(2 * needed, TOKEN_STEP))),
        .most = gate->input->wants_largest ? trained : MAX(trained, MIN(8 * trained, SHARED_CACHE)),
    };
}

static Amounts less_headroom(const Gate *gate, Amounts budget, const Layout *layout)
{
    Amounts totals = amounts_total(gate->input->hardware);
    Amounts headroom = {0};
    for (size_t pool = 0; pool < POOLS; pool++) {
        /* On a GPU, a larger cache takes next to no system memory. */
        bool holds_cache = (pool == SYSTEM_POOL) == (layout->gpus == 0);
        headroom.bytes[pool] = holds_cache ? headroom_for(totals.bytes[pool]) : 0;
    }
    return amounts_minus(budget, &headroom);
}

/* Picks the cache's size. Other models and the headroom give way only for a fair context. The
 * result does not fit if even the least does not. */
static Trial size_cache(Gate *gate, Layout layout, Range range)
{
    const FitInput *input = gate->input;
    const struct {
        Amounts budget;
        uint32_t least;
        uint32_t most;
    } steps[] = {
        {less_headroom(gate, input->free_now, &layout), range.fair, range.most},
        {input->free_now, range.fair, range.fair},
        {less_headroom(gate, input->free_at_most, &layout), range.fair, range.most},
    };
    for (size_t i = 0; i < COUNT_OF(steps) && !input->wants_largest; i++) {
        Trial trial =
            trial_largest_cache(gate, layout, steps[i].least, steps[i].most, &steps[i].budget);
        if (trial_fits(&trial, &steps[i].budget)) {
            return trial;
        }
    }
    return trial_largest_cache(gate, layout, range.least,
                               input->wants_largest ? range.most : range.fair,
                               &input->free_at_most);
}

/* Shares by free memory, corrected once by a dry run, since the fixed costs differ by device.
 * They are coarse so that a small change in free memory finds the same plans. */
static Layout spread(Gate *gate, Layout layout, Range range)
{
    const Target *targets = gate->targets.items;
    const uint64_t *room = gate->input->free_at_most.bytes;
    layout.gpus = gate->targets.count;
    layout.cache_tokens = range.fair;
    for (size_t i = 0; i < layout.gpus; i++) {
        layout.shares[i] = 4 * (uint32_t)(1 + (room[targets[i].pool] / (256 * MIB)));
    }
    Trial first = layout.gpus > 1 ? trial_run(gate, layout) : (Trial){0};
    for (size_t i = 0; i < layout.gpus && first.plan; i++) {
        uint64_t used = first.footprint.peak.bytes[targets[i].pool];
        uint64_t coarse_room = (uint64_t)layout.shares[i] * 64 * MIB;
        layout.shares[i] = used ? (uint32_t)(1 + (layout.shares[i] * coarse_room / used)) : 0;
    }
    return layout;
}

static bool fits(const Gate *gate, const Trial *trial)
{
    return trial_fits(trial, &gate->input->free_at_most);
}

/* One GPU is faster than several, so it is kept as long as it gives a fair context. */
static Trial place_on_gpus(Gate *gate, Layout layout, Range range)
{
    size_t chosen = 0;
    berth_v1_ModelSettings_gpus(gate->input->settings, &chosen);
    layout.gpus = 1;
    Trial one =
        chosen > 1 && gate->targets.count > 1 ? (Trial){0} : size_cache(gate, layout, range);
    uint32_t enough = gate->input->wants_largest ? range.most : range.fair;
    if (gate->targets.count == 1 || (fits(gate, &one) && one.layout.cache_tokens >= enough)) {
        return one;
    }
    Trial all = size_cache(gate, spread(gate, layout, range), range);
    bool one_is_better = fits(gate, &one) &&
                         (!fits(gate, &all) || one.layout.cache_tokens >= all.layout.cache_tokens);
    return one_is_better ? one : all;
}

static size_t count_unsupported(const Trial *trial)
{
    size_t count = 0;
    berth_v1_MemoryPlan_unsupported_operations(trial->plan, &count);
    return count;
}

/* The ways down from a run wholly on the GPUs, in order. The last is the CPU, fit or not. */
static Trial degrade(Gate *gate, const Trial *whole, Layout base, Range range)
{
    if (gate->targets.reachable && fits(gate, whole)) {
        return *whole; /* Only some operations run on the CPU. */
    }
    if (gate->targets.reachable && berth_v1_ModelInfo_experts(gate->info)) {
        Layout layout = base;
        layout.experts_in_ram = true;
        Trial trial = place_on_gpus(gate, layout, range);
        if (fits(gate, &trial)) {
            return trial;
        }
    }
    if (gate->targets.reachable && whole->plan && !berth_v1_MemoryPlan_estimate(whole->plan)) {
        Layout layout = whole->layout;
        layout.cache_tokens = range.fair;
        Trial trial = trial_most_layers(gate, layout, &gate->input->free_at_most);
        if (fits(gate, &trial)) {
            return trial;
        }
    }
    return size_cache(gate, base, range);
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
    return berth_text(count_unsupported(trial) ? "some operations run on the CPU" : "");
}

/* Returns the trial that the verdict is about. */
static Trial judge(Gate *gate, berth_v1_Verdict *verdict)
{
    const berth_v1_ModelSettings *settings = gate->input->settings;
    Range range = find_range(gate);
    Layout base = {
        .context = range.context,
        .cache_type = berth_v1_ModelSettings_cache_type(settings),
        .experts_in_ram = berth_v1_ModelSettings_experts_in_ram(settings) &&
                          berth_v1_ModelInfo_experts(gate->info),
    };
    Trial trial = {0};
    if (gate->targets.count && (gate->targets.reachable || !may_degrade(gate))) {
        trial = place_on_gpus(gate, base, range);
    }
    if (gate->targets.reachable && fits(gate, &trial) && !count_unsupported(&trial)) {
        return trial;
    }
    Trial lesser = degrade(gate, &trial, base, range);
    if (may_degrade(gate) && fits(gate, &lesser)) {
        return lesser;
    }
    if (!may_degrade(gate) && gate->targets.obstacle) {
        verdict_add_reason(verdict, gate->targets.obstacle, gate->arena);
    }
    trial = may_degrade(gate) ? lesser : trial;
    if (trial.plan) {
        explain_block(gate, &trial, verdict);
    }
    if (fits(gate, &lesser)) {
        verdict_suggest(
            verdict,
            reason_new(gate->arena, "device",
                       "'device: any' (--device any) allows a degraded run (%s)",
                       lesser.layout.gpus ? why_degraded(gate, &lesser).data : "on the CPU"),
            gate->arena);
    }
    return trial;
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

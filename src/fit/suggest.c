#include "fit/gate_private.h"

#include "base/list.h"

#include <sys/param.h>

enum { SMALLEST_CONTEXT = 16 }; /* That the setting takes. */

static Trial place(Gate *gate, Layout layout, Range range)
{
    return layout.gpus ? layout_on_gpus(gate, layout, range)
                       : layout_size_cache(gate, layout, range);
}

/* On several GPUs, a longer context may fit once the layers are dealt out anew. */
static void suggest_context(Gate *gate, Trial trial, berth_v1_Verdict *verdict)
{
    uint32_t blocked = trial.layout.cache_tokens;
    uint32_t tokens = 0;
    for (uint32_t next = TOKEN_STEP; next < blocked; next = tokens + TOKEN_STEP) {
        trial = place(gate, trial.layout, (Range){trial.layout.context, next, next, next});
        trial = trial_largest_cache(gate, trial.layout, next, blocked, &gate->input->free_at_most);
        if (!trial_can_run(gate, &trial)) {
            break;
        }
        tokens = trial.layout.cache_tokens;
    }
    uint32_t context = tokens / MAX(berth_v1_ModelSettings_parallel(gate->input->settings), 1);
    if (context >= SMALLEST_CONTEXT) {
        berth_v1_Reason *reason = reason_new(
            gate->arena, "context", "'context: %u' (--context) is the largest that fits", context);
        berth_v1_Reason_set_context(reason, context);
        verdict_suggest(verdict, reason, gate->arena);
    }
}

/* Whether another layout cures the shortage, without handing more to the CPU. */
static bool cures(Gate *gate, const Trial *trial, Layout layout)
{
    uint32_t tokens = layout.cache_tokens;
    /* A model may not take that layout at all, which is no fault of its file. */
    Gate aside = *gate;
    Trial other = place(&aside, layout, (Range){layout.context, tokens, tokens, tokens});
    gate->missing = aside.missing;
    return trial_can_run(gate, &other) && trial_unsupported(&other) <= trial_unsupported(trial);
}

static void suggest_cache_type(Gate *gate, const Trial *trial, berth_v1_Verdict *verdict)
{
    static const char *const SMALLER_TYPES[] = {"q8_0", "q4_0"};
    Layout layout = trial->layout;
    for (size_t i = 0; i < COUNT_OF(SMALLER_TYPES); i++) {
        layout.cache_type = berth_text(SMALLER_TYPES[i]);
        if (cures(gate, trial, layout)) {
            verdict_suggest(verdict,
                            reason_new(gate->arena, "cache_type", "'cache_type: %s' makes it fit",
                                       SMALLER_TYPES[i]),
                            gate->arena);
            return;
        }
    }
}

static void suggest_unload(const Gate *gate, const Trial *trial, berth_v1_Verdict *verdict)
{
    const FitInput *input = gate->input;
    Amounts without_any = input->free_at_most;
    bool one_is_enough = false;
    for (size_t i = 0; i < input->keeper_count; i++) {
        Amounts without_one = amounts_plus(input->free_at_most, &input->keepers[i].reserved);
        without_any = amounts_plus(without_any, &input->keepers[i].reserved);
        if (trial_fits(trial, &without_one)) {
            one_is_enough = true;
            verdict_suggest(
                verdict,
                reason_new(gate->arena, "unload",
                           "'berth stop %.*s' unloads a preloaded model, and makes room",
                           BERTH_TEXT_ARGS(input->keepers[i].name)),
                gate->arena);
        }
    }
    if (!one_is_enough && trial_fits(trial, &without_any)) {
        verdict_suggest(verdict,
                        reason_new(gate->arena, "unload",
                                   "'berth stop' unloads the preloaded models, and makes room"),
                        gate->arena);
    }
}

static void suggest_experts_in_ram(Gate *gate, const Trial *trial, berth_v1_Verdict *verdict)
{
    Layout layout = trial->layout;
    layout.experts_in_ram = true;
    if (layout.gpus && berth_v1_ModelInfo_experts(gate->info) && cures(gate, trial, layout)) {
        verdict_suggest(verdict,
                        reason_new(gate->arena, "experts_in_ram",
                                   "'experts_in_ram: true' keeps the experts in system memory, "
                                   "and the rest fits"),
                        gate->arena);
    }
}

bool suggest_remedies(Gate *gate, const Trial *trial, berth_v1_Verdict *verdict)
{
    if (trial->plan && !trial_can_run(gate, trial)) {
        suggest_context(gate, *trial, verdict);
        suggest_cache_type(gate, trial, verdict);
        suggest_unload(gate, trial, verdict);
        suggest_experts_in_ram(gate, trial, verdict);
    }
    size_t count = 0;
    berth_v1_Verdict_suggestions(verdict, &count);
    return count > 0;
}

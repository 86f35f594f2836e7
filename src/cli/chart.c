#include "cli/chart.h"

#include "base/text.h"
#include "cli/output.h"
#include "fit/gate.h"

#include <string.h>
#include <sys/param.h>

enum { BAR_WIDTH = 40 };

static void print_bar(const char *label, uint64_t bytes, uint64_t scale, char mark)
{
    char bar[BAR_WIDTH + 1] = "";
    memset(bar, mark, (size_t)howmany(bytes * BAR_WIDTH, MAX(scale, 1)));
    print_line("  %-9s %9s  %s", label, size_text(bytes).text, bar);
}

static void print_plan(const berth_v1_MemoryPlan *plan, const berth_v1_Evidence *evidence)
{
    uint64_t available = berth_v1_Evidence_available_bytes(evidence);
    uint64_t scale = MAX(available, berth_v1_MemoryPlan_total_bytes(plan));
    print_line("%.*s (%.*s): %u of %u layers on the GPU, context %u%s",
               BERTH_TEXT_ARGS(berth_v1_Evidence_device_name(evidence)),
               BERTH_TEXT_ARGS(berth_v1_Evidence_device(evidence)),
               berth_v1_Evidence_gpu_layers(evidence), berth_v1_Evidence_layers(evidence),
               berth_v1_Evidence_context(evidence),
               berth_v1_MemoryPlan_estimate(plan) ? " (an estimate)" : "");
    print_line("%s", "");
    print_bar("weights", berth_v1_MemoryPlan_weights_bytes(plan), scale, '#');
    print_bar("cache", berth_v1_MemoryPlan_cache_bytes(plan), scale, '#');
    print_bar("compute", berth_v1_MemoryPlan_compute_bytes(plan), scale, '#');
    print_bar("overhead", berth_v1_MemoryPlan_overhead_bytes(plan), scale, '#');
    print_bar("total", berth_v1_MemoryPlan_total_bytes(plan), scale, '=');
    print_bar("available", available, scale, '-');
    if (berth_v1_MemoryPlan_host_bytes(plan)) {
        print_line("  and %s of system memory",
                   size_text(berth_v1_MemoryPlan_host_bytes(plan)).text);
    }
    print_line("%s", "");
}

void chart_print(const berth_v1_Verdict *verdict)
{
    const berth_v1_Evidence *evidence = berth_v1_Verdict_evidence(verdict);
    const berth_v1_ModelInfo *info = berth_v1_Evidence_info(evidence);
    if (info && berth_v1_ModelInfo_architecture(info).size) {
        double millions = (double)berth_v1_ModelInfo_parameters(info) / 1e6;
        print_line("%.*s: %.*s, %.3g%s parameters, %.*s, trained to %u tokens",
                   BERTH_TEXT_ARGS(berth_v1_Evidence_model(evidence)),
                   BERTH_TEXT_ARGS(berth_v1_ModelInfo_architecture(info)),
                   millions < 999 ? millions : millions / 1000, millions < 999 ? "M" : "B",
                   BERTH_TEXT_ARGS(berth_v1_ModelInfo_quantization(info)),
                   berth_v1_ModelInfo_trained_context(info));
    }
    if (berth_v1_Verdict_has_plan(verdict)) {
        print_plan(berth_v1_Verdict_plan(verdict), evidence);
    }
    size_t count = 0;
    const upb_StringView *notes = berth_v1_Verdict_notes(verdict, &count);
    for (size_t i = 0; i < count; i++) {
        print_line("Note: %.*s", BERTH_TEXT_ARGS(notes[i]));
    }
    if (verdict_passes(verdict)) {
        upb_StringView degraded = berth_v1_Verdict_degraded(verdict);
        print_line("PASS, with %s to spare%s%s%.*s",
                   size_text(berth_v1_Evidence_headroom_bytes(evidence)).text,
                   berth_v1_Evidence_evicts(evidence) ? " once other models are unloaded" : "",
                   degraded.size ? "; degraded: " : "", BERTH_TEXT_ARGS(degraded));
        return;
    }
    print_line("BLOCK");
    const berth_v1_Reason *const *reasons = berth_v1_Verdict_reasons(verdict, &count);
    for (size_t i = 0; i < count; i++) {
        print_line("  %.*s: %.*s", BERTH_TEXT_ARGS(berth_v1_Reason_code(reasons[i])),
                   BERTH_TEXT_ARGS(berth_v1_Reason_message(reasons[i])));
    }
    reasons = berth_v1_Verdict_suggestions(verdict, &count);
    if (count) {
        print_line("What would help:");
    }
    for (size_t i = 0; i < count; i++) {
        print_line("  %.*s", BERTH_TEXT_ARGS(berth_v1_Reason_message(reasons[i])));
    }
}

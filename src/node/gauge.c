#include "node/gauge.h"

#include <math.h>

/* What a sample leaves of the weight of those before. */
static const double KEEP_BY_STREAM = 0.9;
static const double KEEP_BY_TURN = 0.98;
static const double KEEP_BY_TOKEN = 0.995;
static const double RECENT_SECONDS = 10;
static const double GOOD_FOR_SECONDS = 1800;
static const double GUESSED_CROWDING = 0.2;
/* Fewer tokens take the time of a step, whatever their number. */
static const double LEAST_PREFILL_TOKENS = 16;

static void add(Ratio *ratio, double amount, double per, double keep)
{
    *ratio = (Ratio){(ratio->amount * keep) + amount, (ratio->per * keep) + per};
}

static double value_of(Ratio ratio)
{
    return ratio.per > 0 ? ratio.amount / ratio.per : 0;
}

static double usual_running(const Gauge *gauge, double now)
{
    double keep = exp((gauge->counted_at - now) / RECENT_SECONDS);
    return (gauge->usual_running * keep) + (gauge->running * (1 - keep));
}

static void count_running(Gauge *gauge, unsigned running, double now)
{
    gauge->usual_running = usual_running(gauge, now);
    gauge->counted_at = now;
    gauge->running = running;
}

void gauge_start(Gauge *gauge, Stopwatch *watch, upb_StringView label, uint64_t prompt_bytes,
                 double now)
{
    double gap = demand_note(&gauge->demand, label, prompt_bytes, now);
    if (gap > 0) {
        add(&gauge->gaps, gap, 1, KEEP_BY_TURN);
    }
    count_running(gauge, gauge->running + 1, now);
    *watch = (Stopwatch){.is_prefilling = true, .started_at = now};
    gauge->turn_start = gauge->prefilling++ ? gauge->turn_start : now;
    gauge->used_at = now;
}

/* Prompts are computed one after another. */
static void end_prefill(Gauge *gauge, Stopwatch *watch, double now)
{
    watch->is_prefilling = false;
    watch->prefill_seconds = now - fmax(watch->started_at, gauge->turn_start);
    gauge->prefilling--;
    gauge->turn_start = now;
}

void gauge_note_token(Gauge *gauge, Stopwatch *watch, size_t running, double now)
{
    bool is_undisturbed = !gauge->prefilling && watch->last_token_at >= gauge->turn_start;
    if (watch->is_prefilling) {
        end_prefill(gauge, watch, now);
    } else if (is_undisturbed && running > 1) {
        add(&gauge->crowded, now - watch->last_token_at, 1, KEEP_BY_TOKEN);
        add(&gauge->crowd, (double)running, 1, KEEP_BY_TOKEN);
    } else if (is_undisturbed) {
        add(&gauge->alone, now - watch->last_token_at, 1, KEEP_BY_TOKEN);
    }
    watch->tokens++;
    watch->last_token_at = now;
}

void gauge_stop(Gauge *gauge, Stopwatch *watch, const berth_v1_Usage *usage, uint64_t prompt_bytes,
                double now)
{
    count_running(gauge, gauge->running - 1, now);
    if (watch->is_prefilling) {
        end_prefill(gauge, watch, now);
    }
    if (!usage) {
        return;
    }
    double prompt = berth_v1_Usage_prompt_tokens(usage);
    double computed = prompt - berth_v1_Usage_cached_tokens(usage);
    if (computed >= LEAST_PREFILL_TOKENS) {
        /* Prompts that share a batch end together, and the first gets all of its time. So it is
         * time that ages the samples here, and not their number. */
        add(&gauge->prefill, computed, watch->prefill_seconds,
            exp(-watch->prefill_seconds / RECENT_SECONDS));
    }
    if (prompt > 0 && prompt_bytes) {
        add(&gauge->density, prompt, (double)prompt_bytes, KEEP_BY_STREAM);
    }
    add(&gauge->answers, berth_v1_Usage_completion_tokens(usage), 1, KEEP_BY_STREAM);
}

uint64_t gauge_progress_bytes(const Gauge *gauge, double now)
{
    double density = value_of(gauge->density);
    return gauge->prefilling && density > 0
               ? (uint64_t)((now - gauge->turn_start) * value_of(gauge->prefill) / density)
               : 0;
}

static void read_speeds(const Gauge *gauge, double now, berth_v1_Speeds *out)
{
    berth_v1_Speeds_set_load_seconds(out, (float)gauge->load_seconds);
    if (now - gauge->used_at > GOOD_FOR_SECONDS) {
        return;
    }
    double alone = value_of(gauge->alone);
    double crowded = value_of(gauge->crowded);
    double others = value_of(gauge->crowd) - 1;
    double crowding = alone > 0 && crowded > 0
                          ? fmin(fmax(((crowded / alone) - 1) / others, 0.01), 1)
                          : GUESSED_CROWDING;
    berth_v1_Speeds_set_token_seconds(
        out, (float)(alone > 0 ? alone : crowded / (1 + (crowding * fmax(others, 0)))));
    berth_v1_Speeds_set_crowding(out, (float)crowding);
    berth_v1_Speeds_set_prefill_tokens_per_second(out, (float)value_of(gauge->prefill));
    berth_v1_Speeds_set_tokens_per_byte(out, (float)value_of(gauge->density));
    berth_v1_Speeds_set_answer_tokens(out, (float)value_of(gauge->answers));
}

void gauge_read(const Gauge *gauge, double now, berth_v1_Workload *out, upb_Arena *arena)
{
    read_speeds(gauge, now, berth_v1_Workload_mutable_speeds(out, arena));
    double density = value_of(gauge->density);
    double cache_bytes = density > 0 ? (double)gauge->reusable_tokens / density : 0;
    berth_v1_Workload_set_usual_running(out, (float)usual_running(gauge, now));
    berth_v1_Workload_set_cache_demand(
        out, (float)demand_share(&gauge->demand, cache_bytes, value_of(gauge->gaps), now));
}

/* Measures one model's speeds from its streams' events alone, so it works for any engine. It reads
 * no clock. Times are in seconds. All zeros is a gauge that has measured nothing. */
#pragma once

#include "base/schema.h"
#include "node/demand.h"

/* The ratio of two sums in which older samples count less and less. */
typedef struct {
    double amount;
    double per;
} Ratio;

typedef struct {
    Ratio prefill; /* Tokens for each second. */
    Ratio alone;   /* Seconds for each token. */
    Ratio crowded; /* The same beside other streams, */
    Ratio crowd;   /* of which there were so many in all. */
    Ratio density; /* Tokens for each byte. */
    Ratio answers; /* Tokens for each answer. */
    Ratio gaps;    /* Seconds for each turn of a conversation. */
    double load_seconds;
    uint64_t reusable_tokens;
    double used_at;

    unsigned running;
    double usual_running; /* As of `counted_at`. */
    double counted_at;
    Demand demand;

    unsigned prefilling;
    double turn_start; /* When the prompt that is being computed had its turn. */
} Gauge;

/* One stream's part. */
typedef struct {
    bool is_prefilling;
    uint32_t tokens;
    double started_at;
    double prefill_seconds;
    double last_token_at; /* 0 after a pause, which is not the engine's time. */
} Stopwatch;

/* `label` is a `Request.cache_label`. */
void gauge_start(Gauge *gauge, Stopwatch *watch, upb_StringView label, uint64_t prompt_bytes,
                 double now);
/* `running` counts this stream too. */
void gauge_note_token(Gauge *gauge, Stopwatch *watch, size_t running, double now);
/* `usage` is NULL unless the stream is done. */
void gauge_stop(Gauge *gauge, Stopwatch *watch, const berth_v1_Usage *usage, uint64_t prompt_bytes,
                double now);

/* What is likely to have been computed of the prompt whose turn it is. */
uint64_t gauge_progress_bytes(const Gauge *gauge, double now);

/* Fills in the speeds and the averages. It leaves a speed out where the last measurement is too old
 * to go by. */
void gauge_read(const Gauge *gauge, double now, berth_v1_Workload *out, upb_Arena *arena);

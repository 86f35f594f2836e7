/* What a pacer's script can say. Every time is 0 unless it says otherwise. */
#pragma once

typedef struct {
    long load_ms;
    /* A step takes `step_us`, `stream_us` for each stream that it decodes, and `prefill_us` for
     * each prompt token that it reads. */
    long step_us;
    long stream_us;
    long prefill_us;
    long chunk_tokens; /* The most prompt tokens in a step. */
    long parallel;
    long context;
    long answer_tokens; /* For a request with no max_tokens. */
    long memory_bytes;
    /* Nodes must hold the same file to share a digest, so what sets them apart comes from the
     * environment: PACER_CACHE_TOKENS replaces this, and PACER_SPEED divides a step's time. */
    long cache_tokens;
    double speed;
} Pace;

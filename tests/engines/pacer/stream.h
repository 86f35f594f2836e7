/* One generation: its text, and the tokens that follow from it.
 *
 * The prompt is the request's own text, or "role:text\n" for each message and then "assistant:".
 * Every four bytes of it are a token. Token i of the answer depends only on the prompt, the seed
 * and i, and reads as a space and three letters; tests/support/pacer.py computes the same. */
#pragma once

#include "pace.h"

#include <berth/codec.h>
#include <stdatomic.h>

enum { TOKEN_BYTES = 4 };

typedef struct berth_engine_stream {
    struct berth_engine_stream *next;
    berth_engine_model *model;
    berth_sink *sink;
    atomic_bool cancelled;

    berth_buffer scope;
    berth_buffer label;
    berth_buffer text; /* The prompt, and the answer so far. */
    size_t prompt_bytes;
    uint64_t seed;
    uint64_t hash;
    size_t answered; /* Those that were resumed count too. */
    size_t limit;
    berth_v1_FinishReason reason; /* For the token at the limit. */
    size_t needed_context;        /* Set if it is to end in CONTEXT_LENGTH_EXCEEDED instead. */

    /* The scheduler's. */
    bool has_begun;
    bool is_in_step;
    size_t cached; /* Tokens. */
    size_t unread;
} Stream;

/* Emits `started`. NULL, with an error replied, for a request that it refuses. */
Stream *stream_new(const Pace *pace, berth_bytes request, berth_sink *sink, berth_reply *reply);
void stream_free(Stream *stream);

size_t count_tokens(size_t bytes);
void stream_emit_token(Stream *stream);
bool stream_is_over(const Stream *stream);
/* Emits the last event, after which the stream may be gone. */
void stream_end(Stream *stream);

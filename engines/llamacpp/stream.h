/* One request in the engine: its choices, and the events that they make.
 *
 * A stream passes from the host's thread to the prompt thread to the decode thread, and only its
 * current holder touches it; `cancelled` aside. */
#pragma once

#include "guesser.h"
#include "prompter.h"
#include "sampler.h"
#include "text_filter.h"

#include <stdatomic.h>

typedef struct berth_engine_stream Stream;
typedef struct Slot Slot;

/* One answer to one prompt. */
typedef struct {
    Stream *stream;
    uint32_t index;
    Tokens tokens; /* The prompt, then the answer so far. */
    size_t prompt_size;
    size_t limit;     /* On `tokens`. */
    bool may_outgrow; /* The limit is the context's, and the node can raise it. */
    Sampler sampler;
    TextFilter filter;
    Guesser guesser;
    bool finished;
    bool counts_cached; /* It is the first for its prompt, and has not yet had a slot. */

    /* The scheduler's. */
    Slot *slot;
    size_t batched; /* Tokens in the batch that is being decoded. */
    int32_t output; /* Where in that batch its last token is. */
    bool is_padded;
    size_t guessed; /* Rows after that one. */
    /* For a model that cannot rewind, positions in the prompt. */
    size_t fork;       /* Where it parts from what was cached. */
    size_t checkpoint; /* Where it is to be saved next. */
    size_t saved;
} Choice;

struct berth_engine_stream {
    Stream *next;
    berth_engine_model *model;
    berth_sink *sink;
    atomic_bool cancelled;

    upb_Arena *arena;
    berth_v1_Request *request;
    Choice *choices;
    size_t choice_count;
    size_t unfinished;
    bool is_repeatable; /* The request has a seed, or a temperature of 0. */
    berth_v1_Usage *usage;
    berth_v1_Error *failure; /* Set to have the stream end with it. */
};

/* Renders and checks the prompts and emits `started`; or sets `failure`. */
void stream_prepare(Stream *stream, const Prompter *prompter, const Lexicon *lexicon,
                    uint32_t context);

/* Picks the choice's next token from its logits, and emits it. */
void choice_advance(Choice *choice, const struct llama_vocab *vocab, const Lexicon *lexicon,
                    float *logits);

/* Takes a token that is already known, as if it had just been picked, and emits nothing. */
void choice_replay(Choice *choice, const struct llama_vocab *vocab, llama_token token);

bool stream_is_over(const Stream *stream);
void stream_fail(Stream *stream, const berth_error *why);
/* Emits the last event. The stream may be freed at any moment from then on. */
void stream_end(Stream *stream);
void stream_free(Stream *stream);

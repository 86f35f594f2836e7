/* Joins an exchange to the core, for every dialect: routing headers in, placement headers out,
 * back-pressure, and cancelling when the client leaves. */
#pragma once

#include "http/exchange.h"

typedef struct {
    bool streams;
    /* Even `placed` and an early `error` go on the stream. Otherwise the status waits for the
     * engine to accept the request, so that a refusal is an HTTP error. */
    bool passes_everything;
    /* Writes what the event adds to the response: at once if it streams, else all with `done`. */
    void (*write)(void *state, const berth_v1_Event *event, berth_buffer *out);
    size_t (*count_held)(const void *state); /* Bytes kept for `done`. Needed unless it streams. */
    void (*release)(void *state);            /* Optional. Called once, whatever happens. */
    void *state;
} Translator;

/* Takes over the exchange. `request` is in `arena`, and is not needed afterwards. */
void relay_request(Exchange *exchange, berth_v1_Request *request, upb_Arena *arena,
                   Translator translator);

/* Takes over the exchange. `write` gets any answer but an error, and writes the body. */
typedef void (*AnswerWriter)(const berth_v1_Answer *answer, berth_buffer *out);
void relay_query(Exchange *exchange, const berth_v1_Query *query, AnswerWriter write);

/* Adds the headers Berth-Node, -Engine, -Runtime, -Fallback and -Timeout to the request. */
bool relay_read_routing(const Exchange *exchange, berth_v1_Request *request, upb_Arena *arena,
                        berth_error *error);
/* Its last step, for a route that asks the query itself. */
void relay_answer(Exchange *exchange, const berth_v1_Answer *answer, AnswerWriter write);

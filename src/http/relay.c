#include "http/relay.h"

#include "base/text.h"
#include "dispatch/call.h"
#include "dispatch/query.h"

#include <microhttpd.h>
#include <stdlib.h>
#include <strings.h>

bool relay_read_routing(const Exchange *exchange, berth_v1_Request *request, upb_Arena *arena,
                        berth_error *error)
{
    berth_v1_Routing *routing = berth_v1_Request_mutable_routing(request, arena);
    const char *value = exchange_header(exchange, "Berth-Node");
    if (value) {
        berth_v1_Routing_set_node(routing, berth_text_mend(arena, berth_text(value)));
    }
    value = exchange_header(exchange, "Berth-Engine");
    if (value) {
        berth_v1_Routing_set_engine(routing, berth_text_mend(arena, berth_text(value)));
    }
    value = exchange_header(exchange, "Berth-Fallback");
    if (value && strcasecmp(value, "allow") != 0) {
        return BERTH_FAIL(error, INVALID_REQUEST, "Berth-Fallback: '%s' is not 'allow'", value);
    }
    if (value) {
        berth_v1_Routing_set_allow_fallback(routing, true);
    }
    value = exchange_header(exchange, "Berth-Timeout");
    double seconds = berth_v1_Request_timeout_seconds(request);
    if (value && !parse_seconds(value, &seconds)) {
        return BERTH_FAIL(error, INVALID_REQUEST, "Berth-Timeout: '%s' is not a time, such as 30s",
                          value);
    }
    berth_v1_Request_set_timeout_seconds(request, seconds);
    value = exchange_header(exchange, "Berth-Runtime");
    int32_t runtime = berth_v1_Routing_preferred_runtime(routing);
    if (value && !enum_from_word(schema_enum("Runtime"), value, &runtime, error)) {
        return berth_error_wrap(error, "Berth-Runtime");
    }
    berth_v1_Routing_set_preferred_runtime(routing, runtime);
    return true;
}

typedef struct {
    Exchange *exchange;
    Translator translator;
    Call *call;
} Relay;

static void release(const Translator *translator)
{
    if (translator->release) {
        translator->release(translator->state);
    }
}

static void on_gone(void *owner)
{
    Relay *relay = owner;
    call_abandon(relay->call);
    release(&relay->translator);
}

static void on_drained(void *owner)
{
    call_pause(((Relay *)owner)->call, false);
}

static void set_placement(Exchange *exchange, const berth_v1_Placement *placement)
{
    exchange_set_header(exchange, "Berth-Node", berth_v1_Placement_node(placement));
    exchange_set_header(exchange, "Berth-Engine", berth_v1_Placement_engine(placement));
    exchange_set_header(exchange, "Berth-Device", berth_v1_Placement_device(placement));
    exchange_set_header(exchange, "Berth-Degraded", berth_v1_Placement_degraded(placement));
}

static void bound_response(Relay *relay)
{
    Exchange *exchange = relay->exchange;
    uint64_t most = berth_v1_Settings_max_body_bytes(exchange_core(exchange)->settings);
    if (relay->translator.count_held(relay->translator.state) > most) {
        berth_error error;
        BERTH_FAIL(&error, TOO_LARGE,
                   "the response would be larger than %s (max_body_bytes); ask for a stream",
                   size_text(most).text);
        on_gone(relay);
        exchange_fail(exchange, &error);
    }
}

static void on_event(void *owner, berth_v1_Event *event, upb_Arena *arena)
{
    Relay *relay = owner;
    Exchange *exchange = relay->exchange;
    const Translator *translator = &relay->translator;
    bool is_early = !translator->passes_everything && !exchange_is_streaming(exchange);
    if (berth_v1_Event_has_placed(event)) {
        set_placement(exchange, berth_v1_Event_placed(event));
    }
    if (is_early && berth_v1_Event_has_error(event)) {
        berth_error error;
        berth_error_from_message(&error, berth_v1_Event_error(event));
        release(translator);
        exchange_fail(exchange, &error);
        return;
    }
    translator->write(translator->state, event, exchange_out(exchange));
    if (event_is_last(event)) {
        release(translator);
        if (translator->streams) {
            exchange_end_stream(exchange);
        } else {
            exchange_respond(exchange, MHD_HTTP_OK);
        }
    } else if (!translator->streams) {
        bound_response(relay);
    } else if (!(is_early && berth_v1_Event_has_placed(event)) && !exchange_flush(exchange)) {
        call_pause(relay->call, true);
    }
}

void relay_request(Exchange *exchange, berth_v1_Request *request, upb_Arena *arena,
                   Translator translator)
{
    Relay *relay = upb_Arena_Malloc(exchange_arena(exchange), sizeof *relay);
    *relay = (Relay){.exchange = exchange, .translator = translator};
    berth_v1_Request_set_cache_scope(request, berth_text(exchange_caller(exchange)));
    berth_error error;
    if (relay_read_routing(exchange, request, arena, &error)) {
        relay->call = call_open(exchange_core(exchange), request, arena, on_event, relay, &error);
    }
    if (relay->call) {
        exchange_watch(exchange, (Watcher){on_gone, on_drained, translator.streams, relay});
    } else {
        release(&translator);
        exchange_fail(exchange, &error);
    }
}

void relay_answer(Exchange *exchange, const berth_v1_Answer *answer, AnswerWriter write)
{
    if (berth_v1_Answer_has_error(answer)) {
        berth_error error;
        berth_error_from_message(&error, berth_v1_Answer_error(answer));
        /* Here a setting is the asker's own. */
        if (error.code == berth_v1_ERROR_CODE_INVALID_SETTING) {
            error.code = berth_v1_ERROR_CODE_INVALID_REQUEST;
        }
        exchange_fail(exchange, &error);
    } else {
        write(answer, exchange_out(exchange));
        exchange_respond(exchange, MHD_HTTP_OK);
    }
}

/* It outlives its exchange if the client leaves, since a query cannot be called off. */
typedef struct {
    Exchange *exchange;
    AnswerWriter write;
} Question;

static void on_asker_gone(void *owner)
{
    ((Question *)owner)->exchange = NULL;
}

static void on_answer(void *owner, const berth_v1_Answer *answer)
{
    Question *question = owner;
    if (question->exchange) {
        relay_answer(question->exchange, answer, question->write);
    }
    free(question);
}

void relay_query(Exchange *exchange, const berth_v1_Query *query, AnswerWriter write)
{
    Question *question = BERTH_NEW(Question);
    *question = (Question){exchange, write};
    exchange_watch(exchange, (Watcher){.on_gone = on_asker_gone, .owner = question});
    query_ask(exchange_core(exchange), query, on_answer, question);
}

/* Berth's own routes: the IDL's messages as proto3 JSON. */
#include "http/routes.h"

#include "base/fields.h"
#include "http/berth/hub_fit.h"
#include "http/relay.h"

#include <microhttpd.h>
#include <upb/reflection/message.h>

static void health(Exchange *exchange)
{
    berth_buffer_add_text(exchange_out(exchange), "{\"status\":\"ok\"}");
    exchange_respond(exchange, MHD_HTTP_OK);
}

typedef struct {
    upb_Message *message;
    const upb_MessageDef *type;
    const char *inner; /* A message field, whose fields count as parameters too. */
    upb_Arena *arena;
    berth_error error;
} Form;

static bool fill_field(void *owner, const char *name, const char *value)
{
    Form *form = owner;
    upb_Message *message = form->message;
    const upb_FieldDef *field = field_find(form->type, name, &form->error);
    if (!field && form->inner) {
        const upb_FieldDef *inner = upb_MessageDef_FindFieldByName(form->type, form->inner);
        message = upb_Message_Mutable(message, inner, form->arena).msg;
        berth_error ignored;
        field = field_find(upb_FieldDef_MessageSubDef(inner), name, &ignored);
    }
    return (field && field_set(message, field, value, form->arena, &form->error)) ||
           BERTH_FAIL(&form->error, INVALID_REQUEST, "parameter %s: %s", name, form->error.message);
}

/* From the body, if there is one, and the URL's parameters. Fails the exchange if it is NULL. */
static void *read_message(Exchange *exchange, const char *type, const char *inner)
{
    Form form = {.type = schema_message(type), .inner = inner, .arena = exchange_arena(exchange)};
    upb_StringView body = exchange_body(exchange);
    form.message =
        schema_from_json(type, body.size ? body : berth_text("{}"), form.arena, &form.error);
    if (!form.message || !exchange_each_parameter(exchange, fill_field, &form)) {
        exchange_fail(exchange, &form.error);
        return NULL;
    }
    return form.message;
}

static void write_whole(const berth_v1_Answer *answer, berth_buffer *out)
{
    TO_JSON(Answer, answer, out);
}

static void write_body(const berth_v1_Answer *answer, berth_buffer *out)
{
    const upb_FieldDef *field = upb_MessageDef_FindFieldByNumber(schema_message("Answer"),
                                                                 berth_v1_Answer_body_case(answer));
    schema_to_json(upb_MessageDef_Name(upb_FieldDef_MessageSubDef(field)),
                   upb_Message_GetFieldByDef(UPB_UPCAST(answer), field).msg_val, true, out);
}

/* Over HTTP nobody may name a file, not even for a dry run. */
static void ask(Exchange *exchange, const berth_v1_Query *query, AnswerWriter write)
{
    const berth_v1_FitQuery *fit = berth_v1_Query_fit(query);
    const berth_v1_ModelSettings *settings = fit ? berth_v1_FitQuery_settings(fit) : NULL;
    size_t paths = 0;
    if (settings) {
        berth_v1_ModelSettings_adapters(settings, &paths);
    }
    /* Or a caller could ask what another key has cached. */
    if (berth_v1_Query_has_route(query)) {
        berth_v1_Request_set_cache_scope((berth_v1_Request *)berth_v1_Query_route(query),
                                         berth_text(exchange_caller(exchange)));
    }
    berth_error error;
    if (berth_v1_Query_has_stop(query) && !exchange_check_admin(exchange, "stop models", &error)) {
        exchange_fail(exchange, &error);
    } else if (paths) {
        BERTH_FAIL(&error, INVALID_REQUEST, "'adapters' names files, so it belongs in config.yaml");
        exchange_fail(exchange, &error);
    } else if (fit && (berth_v1_FitQuery_has_files(fit) || berth_v1_FitQuery_has_hardware(fit))) {
        BERTH_FAIL(&error, INVALID_REQUEST, "'files' and 'hardware' are not taken over HTTP");
        exchange_fail(exchange, &error);
    } else if (fit && berth_v1_FitQuery_hub(fit)) {
        hub_fit_ask(exchange, query, write);
    } else {
        relay_query(exchange, query, write);
    }
}

static void query(Exchange *exchange)
{
    const berth_v1_Query *asked = read_message(exchange, "Query", NULL);
    if (asked) {
        ask(exchange, asked, write_whole);
    }
}

static void node(Exchange *exchange)
{
    berth_v1_Query *asked = berth_v1_Query_new(exchange_arena(exchange));
    berth_v1_Query_mutable_node(asked, exchange_arena(exchange));
    ask(exchange, asked, write_body);
}

static void grid(Exchange *exchange)
{
    berth_v1_Query *asked = berth_v1_Query_new(exchange_arena(exchange));
    berth_v1_Query_mutable_grid(asked, exchange_arena(exchange));
    ask(exchange, asked, write_body);
}

static void route(Exchange *exchange)
{
    berth_v1_Request *request = read_message(exchange, "Request", "routing");
    berth_error error;
    if (request && !relay_read_routing(exchange, request, exchange_arena(exchange), &error)) {
        exchange_fail(exchange, &error);
    } else if (request) {
        berth_v1_Query *asked = berth_v1_Query_new(exchange_arena(exchange));
        berth_v1_Query_set_route(asked, request);
        ask(exchange, asked, write_body);
    }
}

static void fit(Exchange *exchange)
{
    berth_v1_FitQuery *question = read_message(exchange, "FitQuery", "settings");
    if (question) {
        berth_v1_Query *asked = berth_v1_Query_new(exchange_arena(exchange));
        berth_v1_Query_set_fit(asked, question);
        ask(exchange, asked, write_body);
    }
}

static void write_data(const char *type, const void *message, berth_buffer *out)
{
    berth_buffer_add_text(out, "data: ");
    schema_to_json(type, message, false, out);
    berth_buffer_add_text(out, "\n\n");
}

static void write_event(void *state, const berth_v1_Event *event, berth_buffer *out)
{
    write_data("Event", event, out);
}

static void streams(Exchange *exchange)
{
    berth_v1_Request *request = read_message(exchange, "Request", NULL);
    if (request) {
        relay_request(
            exchange, request, exchange_arena(exchange),
            (Translator){.streams = true, .passes_everything = true, .write = write_event});
    }
}

typedef struct {
    Exchange *exchange;
    Bus *bus;
    Subscriber *subscriber;
} Feed;

static bool on_artifact(void *owner, const berth_v1_Publication *artifact)
{
    Feed *feed = owner;
    write_data("Publication", artifact, exchange_out(feed->exchange));
    return exchange_flush(feed->exchange);
}

static void on_feed_drained(void *owner)
{
    bus_resume(((Feed *)owner)->bus, ((Feed *)owner)->subscriber);
}

static void on_feed_gone(void *owner)
{
    bus_unsubscribe(((Feed *)owner)->bus, ((Feed *)owner)->subscriber);
}

static void events(Exchange *exchange)
{
    const berth_v1_Subscription *subscription = read_message(exchange, "Subscription", NULL);
    if (!subscription) {
        return;
    }
    berth_error error;
    Feed *feed = upb_Arena_Malloc(exchange_arena(exchange), sizeof *feed);
    *feed = (Feed){.exchange = exchange, .bus = exchange_core(exchange)->bus};
    feed->subscriber = bus_subscribe(feed->bus, subscription, on_artifact, feed, &error);
    if (feed->subscriber) {
        exchange_watch(exchange, (Watcher){on_feed_gone, on_feed_drained, true, feed});
        berth_buffer_add_text(exchange_out(exchange), ": subscribed\n\n");
        exchange_flush(exchange);
    } else {
        exchange_fail(exchange, &error);
    }
}

const Route BERTH_ROUTES[] = {
    {"GET", "/health", health, .is_public = true},
    {"GET", "/berth/v1/node", node},
    {"GET", "/berth/v1/grid", grid},
    {"GET", "/berth/v1/route", route},
    {"POST", "/berth/v1/route", route},
    {"GET", "/berth/v1/fit", fit},
    {"POST", "/berth/v1/fit", fit},
    {"GET", "/berth/v1/events", events},
    {"POST", "/berth/v1/streams", streams},
    {"POST", "/berth/v1/query", query},
    {0},
};

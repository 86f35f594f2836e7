#include "http/server_private.h"

#include "base/text.h"
#include "http/routes.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* A body from this size is parsed off the loop, so that other streams keep their pace. */
    LARGE_BODY = 256 * 1024,
    /* A refused body is read on for so many times the limit, so that the client hears why. */
    PATIENCE_WITH_REFUSED = 4,
};

static const Route *const DIALECTS[] = {OPENAI_ROUTES, BERTH_ROUTES};

static const char *match_path(const Route *route, const char *path)
{
    size_t size = strcspn(route->path, "*");
    if (strncmp(route->path, path, size) != 0) {
        return NULL;
    }
    const char *rest = path + size;
    return route->path[size] || !*rest || strcmp(rest, "/") == 0 ? rest : NULL;
}

static bool find_route(Exchange *exchange, const char *method, const char *path, berth_error *error)
{
    const char *other = NULL;
    method = strcmp(method, "HEAD") == 0 ? "GET" : method;
    for (size_t i = 0; i < COUNT_OF(DIALECTS); i++) {
        for (const Route *route = DIALECTS[i]; route->path; route++) {
            const char *rest = match_path(route, path);
            if (rest && strcmp(route->method, method) == 0) {
                exchange->route = route;
                exchange->rest_of_path = berth_text_mend(exchange->arena, berth_text(rest)).data;
                return true;
            }
            other = rest ? route->method : other;
        }
    }
    if (other) {
        exchange_set_header(exchange, "Allow", berth_text(other));
        return BERTH_FAIL(error, METHOD_NOT_ALLOWED, "%s takes %s, not %s", path, other, method);
    }
    return BERTH_FAIL(error, NOT_FOUND,
                      "there is no route %s; OpenAI clients need a base URL that ends in /v1",
                      path);
}

static bool check_room(const Exchange *exchange, uint64_t more, berth_error *error)
{
    const berth_v1_Settings *settings = exchange->server->core->settings;
    uint64_t most = berth_v1_Settings_max_body_bytes(settings);
    if (more > most || exchange->charged + more > most) {
        return BERTH_FAIL(error, TOO_LARGE, "the body is larger than %s (max_body_bytes)",
                          size_text(most).text);
    }
    uint64_t budget = berth_v1_Settings_body_budget_bytes(settings);
    return exchange->server->buffered_bytes + more <= budget ||
           BERTH_FAIL(error, OVERLOADED,
                      "other requests' bodies fill the %s that they share "
                      "(body_budget_bytes); try again",
                      size_text(budget).text);
}

static void answer_preflight(Exchange *exchange)
{
    const char *asked = exchange_header(exchange, "Access-Control-Request-Headers");
    exchange_set_header(exchange, "Access-Control-Allow-Methods", berth_text("GET, POST"));
    exchange_set_header(exchange, "Access-Control-Allow-Headers", berth_text(asked));
    exchange_set_header(exchange, "Access-Control-Max-Age", berth_text("600"));
    exchange_respond(exchange, MHD_HTTP_NO_CONTENT);
}

/* Everything that the headers decide, before any of the body is read. */
static bool check_headers(Exchange *exchange, const char *method, const char *path,
                          berth_error *error)
{
    static const Route PREFLIGHT = {"OPTIONS", "*", answer_preflight, .is_public = true};
    unsigned most = berth_v1_Settings_max_connections(exchange->server->core->settings);
    if (exchange->server->connections > most) {
        exchange_set_header(exchange, "Connection", berth_text("close"));
        return BERTH_FAIL(error, OVERLOADED, "%u connections are open (max_connections)", most);
    }
    bool is_preflight = strcmp(method, PREFLIGHT.method) == 0;
    exchange->route = is_preflight ? &PREFLIGHT : NULL;
    bool found = is_preflight || find_route(exchange, method, path, error);
    const char *length = exchange_header(exchange, "Content-Length");
    return guard_admit(exchange, !found || !exchange->route->is_public, is_preflight, error) &&
           found && check_room(exchange, length ? strtoull(length, NULL, 10) : 0, error);
}

static void refuse_later(Exchange *exchange, const berth_error *error)
{
    exchange->refusal = upb_Arena_Malloc(exchange->arena, sizeof *error);
    *exchange->refusal = *error;
    exchange->server->buffered_bytes -= exchange->charged;
    exchange->charged = 0;
    berth_buffer_free(&exchange->body);
}

static enum MHD_Result take_data(Exchange *exchange, const char *data, size_t size)
{
    berth_error error;
    exchange->received += size;
    if (!exchange->refusal && !check_room(exchange, size, &error)) {
        refuse_later(exchange, &error);
    }
    if (exchange->refusal) {
        uint64_t most = berth_v1_Settings_max_body_bytes(exchange->server->core->settings);
        return exchange->received <= PATIENCE_WITH_REFUSED * most ? MHD_YES : MHD_NO;
    }
    /* It stays charged to the end, since a request that waits keeps a copy. A public route reads
     * no body, and so cannot be used to fill the budget. */
    if (!exchange->route->is_public) {
        berth_buffer_add(&exchange->body, data, size);
        exchange->charged += size;
        exchange->server->buffered_bytes += size;
    }
    return MHD_YES;
}

static void parse(uv_work_t *work)
{
    Exchange *exchange = work->data;
    berth_error error;
    exchange->json =
        json_parse_body(berth_buffer_bytes(&exchange->body), exchange->most_nesting, &error);
    if (!exchange->json) {
        exchange->refusal = upb_Arena_Malloc(exchange->arena, sizeof error);
        *exchange->refusal = error;
    }
}

static void on_parsed(uv_work_t *work, int status)
{
    Exchange *exchange = work->data;
    exchange->is_parsing = false;
    exchange_wake(exchange);
}

static void handle(Exchange *exchange)
{
    if (exchange->route->takes_json && !exchange->json && !exchange->refusal) {
        exchange->parsing.data = exchange;
        exchange->most_nesting = berth_v1_Settings_max_nesting(exchange->server->core->settings);
        if (exchange->body.size >= LARGE_BODY) {
            exchange->is_parsing = true;
            uv_queue_work(exchange->server->core->loop, &exchange->parsing, parse, on_parsed);
            return;
        }
        parse(&exchange->parsing);
    }
    exchange->was_handled = true;
    if (exchange->refusal) {
        exchange_fail(exchange, exchange->refusal);
    } else {
        exchange->route->handle(exchange);
    }
    json_object_put(exchange->json);
    exchange->json = NULL;
    berth_buffer_free(&exchange->body);
}

enum MHD_Result intake_receive(void *server, struct MHD_Connection *connection, const char *path,
                               const char *method, const char *version, const char *data,
                               size_t *size, void **context)
{
    Exchange *exchange = *context;
    if (!exchange) {
        *context = exchange = BERTH_NEW(Exchange);
        *exchange =
            (Exchange){.server = server, .connection = connection, .arena = upb_Arena_New()};
        list_add(&exchange->server->exchanges, exchange);
        berth_error error;
        if (check_headers(exchange, method, path, &error)) {
            return MHD_YES;
        }
        exchange->was_handled = true;
        exchange_fail(exchange, &error);
    } else if (*size) {
        size_t taken = *size;
        *size = 0;
        return take_data(exchange, data, taken);
    } else if (!exchange->was_handled && !exchange->is_gone) {
        handle(exchange);
    }
    return exchange_proceed(exchange);
}

void intake_finish(void *server, struct MHD_Connection *connection, void **context,
                   enum MHD_RequestTerminationCode why)
{
    Exchange *exchange = *context;
    if (exchange) {
        exchange_abandon(exchange);
        exchange->server->buffered_bytes -= exchange->charged;
        list_remove(&exchange->server->exchanges, exchange);
        json_object_put(exchange->json);
        berth_buffer_free(&exchange->body);
        berth_buffer_free(&exchange->out);
        upb_Arena_Free(exchange->arena);
        free(exchange);
    }
}

Core *exchange_core(const Exchange *exchange)
{
    return exchange->server->core;
}

upb_Arena *exchange_arena(const Exchange *exchange)
{
    return exchange->arena;
}

const char *exchange_rest_of_path(const Exchange *exchange)
{
    return exchange->rest_of_path;
}

const char *exchange_caller(const Exchange *exchange)
{
    return exchange->caller;
}

const char *exchange_header(const Exchange *exchange, const char *name)
{
    return MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, name);
}

typedef struct {
    bool (*visit)(void *owner, const char *name, const char *value);
    void *owner;
    bool ok;
} Visit;

static enum MHD_Result visit_parameter(void *context, enum MHD_ValueKind kind, const char *name,
                                       const char *value)
{
    Visit *visit = context;
    visit->ok = visit->visit(visit->owner, name, value ? value : "");
    return visit->ok ? MHD_YES : MHD_NO;
}

bool exchange_each_parameter(const Exchange *exchange,
                             bool (*visit)(void *owner, const char *name, const char *value),
                             void *owner)
{
    Visit context = {visit, owner, true};
    MHD_get_connection_values(exchange->connection, MHD_GET_ARGUMENT_KIND, visit_parameter,
                              &context);
    return context.ok;
}

upb_StringView exchange_body(const Exchange *exchange)
{
    return (upb_StringView){exchange->body.data, exchange->body.size};
}

json_object *exchange_json(const Exchange *exchange)
{
    return exchange->json;
}

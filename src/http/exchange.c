#include "http/server_private.h"

#include "base/text.h"
#include "http/errors.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { MOST_UNSENT = 32 * 1024, BLOCK_BYTES = 4096 };

/* Watches for the client to leave, and for a stream to fall silent. */
typedef struct Sentry {
    uv_poll_t hang_up;
    uv_timer_t silence;
    int open_handles;
    Exchange *exchange;
} Sentry;

static void on_sentry_closed(uv_handle_t *handle)
{
    Sentry *sentry = handle->data;
    if (--sentry->open_handles == 0) {
        free(sentry);
    }
}

static void stop_watching(Exchange *exchange)
{
    exchange->watcher = (Watcher){0};
    if (exchange->sentry) {
        uv_close((uv_handle_t *)&exchange->sentry->hang_up, on_sentry_closed);
        uv_close((uv_handle_t *)&exchange->sentry->silence, on_sentry_closed);
        exchange->sentry = NULL;
    }
}

void exchange_abandon(Exchange *exchange)
{
    Watcher watcher = exchange->watcher;
    stop_watching(exchange);
    if (watcher.on_gone) {
        watcher.on_gone(watcher.owner);
    }
}

void exchange_wake(Exchange *exchange)
{
    if (exchange->is_suspended) {
        exchange->is_suspended = false;
        MHD_resume_connection(exchange->connection);
        deferred_ask(exchange->server->pump);
    }
}

static void suspend(Exchange *exchange)
{
    exchange->is_suspended = true;
    MHD_suspend_connection(exchange->connection);
}

static void on_hang_up(uv_poll_t *poll, int status, int events)
{
    Exchange *exchange = ((Sentry *)poll->data)->exchange;
    exchange->is_gone = true;
    exchange_abandon(exchange);
    exchange_wake(exchange);
}

static void on_silence(uv_timer_t *timer)
{
    Exchange *exchange = ((Sentry *)timer->data)->exchange;
    if (exchange->sent == exchange->out.size) {
        berth_buffer_add_text(&exchange->out, ": keep-alive\n\n");
        exchange_flush(exchange);
    }
}

void exchange_watch(Exchange *exchange, Watcher watcher)
{
    Core *core = exchange->server->core;
    Sentry *sentry = exchange->sentry = BERTH_NEW(Sentry);
    exchange->watcher = watcher;
    *sentry = (Sentry){.open_handles = 2, .exchange = exchange};
    int socket = MHD_get_connection_info(exchange->connection, MHD_CONNECTION_INFO_CONNECTION_FD)
                     ->connect_fd;
    uv_poll_init(core->loop, &sentry->hang_up, socket);
    uv_timer_init(core->loop, &sentry->silence);
    sentry->hang_up.data = sentry->silence.data = sentry;
    uv_poll_start(&sentry->hang_up, UV_DISCONNECT, on_hang_up);
    if (watcher.streams) {
        uint64_t interval = (uint64_t)(1000 * berth_v1_Settings_keep_alive_seconds(core->settings));
        uv_timer_start(&sentry->silence, on_silence, interval, interval);
    }
}

void exchange_set_header(Exchange *exchange, const char *name, upb_StringView value)
{
    size_t at = 0;
    while (exchange->headers[at].name && strcmp(exchange->headers[at].name, name) != 0) {
        at++;
    }
    char *text = (char *)berth_text_copy(exchange->arena, value).data;
    text_disarm(text, value.size);
    if (at + 1 < MOST_HEADERS) {
        exchange->headers[at].name = name;
        exchange->headers[at].value = text;
    }
}

berth_buffer *exchange_out(Exchange *exchange)
{
    return &exchange->out;
}

static void complete(Exchange *exchange)
{
    exchange->is_complete = true;
    stop_watching(exchange);
    exchange_wake(exchange);
}

void exchange_respond(Exchange *exchange, unsigned status)
{
    exchange->status = status;
    exchange_set_header(exchange, "Content-Type", berth_text("application/json"));
    complete(exchange);
}

void exchange_fail(Exchange *exchange, const berth_error *error)
{
    unsigned status = error_status(error->code);
    if (status == MHD_HTTP_TOO_MANY_REQUESTS) {
        exchange_set_header(exchange, "Retry-After", berth_text("1"));
    } else if (status == MHD_HTTP_UNAUTHORIZED) {
        exchange_set_header(exchange, "WWW-Authenticate", berth_text("Bearer"));
    } else if (status == MHD_HTTP_SERVICE_UNAVAILABLE &&
               error->code != berth_v1_ERROR_CODE_WORKER_DIED &&
               error->code != berth_v1_ERROR_CODE_SHUTTING_DOWN) {
        /* OpenAI's clients would otherwise try twice more for the same answer. */
        exchange_set_header(exchange, "X-Should-Retry", berth_text("false"));
    }
    exchange->out.size = 0;
    error_write(error, &exchange->out);
    exchange_respond(exchange, status);
}

bool exchange_flush(Exchange *exchange)
{
    if (!exchange->is_streaming) {
        exchange->is_streaming = true;
        exchange->status = MHD_HTTP_OK;
        exchange_set_header(exchange, "Content-Type",
                            berth_text("text/event-stream; charset=utf-8"));
        exchange_set_header(exchange, "Cache-Control", berth_text("no-cache"));
        exchange_set_header(exchange, "X-Accel-Buffering", berth_text("no"));
    } else if (exchange->sent == exchange->out.size) {
        return true;
    }
    if (exchange->sentry) {
        uv_timer_again(&exchange->sentry->silence);
    }
    exchange_wake(exchange);
    exchange->is_backed_up |= exchange->out.size > MOST_UNSENT;
    return !exchange->is_backed_up;
}

bool exchange_is_streaming(const Exchange *exchange)
{
    return exchange->is_streaming;
}

void exchange_end_stream(Exchange *exchange)
{
    exchange_flush(exchange);
    complete(exchange);
}

static ssize_t read_stream(void *owner, uint64_t position, char *space, size_t room)
{
    Exchange *exchange = owner;
    size_t size = MIN(room, exchange->out.size - exchange->sent);
    if (exchange->is_gone) {
        return MHD_CONTENT_READER_END_WITH_ERROR;
    }
    if (!size && exchange->is_complete) {
        return MHD_CONTENT_READER_END_OF_STREAM;
    }
    if (!size) {
        suspend(exchange);
        return 0;
    }
    memcpy(space, exchange->out.data + exchange->sent, size);
    exchange->sent += size;
    if (exchange->sent == exchange->out.size) {
        exchange->sent = exchange->out.size = 0;
        if (exchange->is_backed_up && exchange->watcher.on_drained) {
            exchange->watcher.on_drained(exchange->watcher.owner);
        }
        exchange->is_backed_up = false;
    }
    return (ssize_t)size;
}

enum MHD_Result exchange_proceed(Exchange *exchange)
{
    if (exchange->is_gone) {
        return MHD_NO;
    }
    if (!exchange->status) {
        suspend(exchange);
        return MHD_YES;
    }
    struct MHD_Response *response =
        exchange->is_streaming
            ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, read_stream,
                                                exchange, NULL)
            : MHD_create_response_from_buffer_static(exchange->out.size, exchange->out.data);
    for (size_t i = 0; exchange->headers[i].name; i++) {
        if (*exchange->headers[i].value) {
            MHD_add_response_header(response, exchange->headers[i].name,
                                    exchange->headers[i].value);
        }
    }
    enum MHD_Result result = MHD_queue_response(exchange->connection, exchange->status, response);
    MHD_destroy_response(response);
    return result;
}

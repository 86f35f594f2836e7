/* The server's parts: server.c listens, intake.c takes a request in, guard.c decides who may, and
 * exchange.c sends the response.
 *
 * While a route has nothing to send, its connection is suspended. libmicrohttpd then no longer
 * watches the socket, so the exchange does. */
#pragma once

#include "http/exchange.h"
#include "http/server.h"

#include <microhttpd.h>

typedef struct {
    uv_poll_t poll;
    struct MHD_Daemon *daemon;
    const char *url;
    const char *local_url;
} Listener;

struct Server {
    Core *core;
    upb_Arena *arena;
    List listeners;
    Deferred *pump;
    const char *key; /* The owner's. */
    bool key_is_generated;
    const char *run_secret; /* An admin key for commands, since named keys can come at any time. */
    size_t connections;
    size_t buffered_bytes;
    List exchanges;
};

enum { MOST_HEADERS = 16 };

struct Exchange {
    Server *server;
    struct MHD_Connection *connection;
    upb_Arena *arena;
    const Route *route;
    const char *rest_of_path;
    const char *caller;
    bool is_admin;

    berth_buffer body;
    size_t received;
    size_t charged;       /* To the server's budget. */
    berth_error *refusal; /* Found while the body came in, and sent once it is all there. */
    json_object *json;
    uv_work_t parsing;
    unsigned most_nesting;
    bool is_parsing;
    bool was_handled;

    Watcher watcher; /* Cleared once the route is done. */
    struct Sentry *sentry;
    struct {
        const char *name;
        const char *value;
    } headers[MOST_HEADERS];
    berth_buffer out;
    size_t sent;     /* Of `out`. */
    unsigned status; /* 0 until there is a response. */
    bool is_streaming;
    bool is_complete;
    bool is_suspended;
    bool is_backed_up;
    bool is_gone;
};

/* libmicrohttpd's callbacks. */
enum MHD_Result intake_receive(void *server, struct MHD_Connection *connection, const char *path,
                               const char *method, const char *version, const char *data,
                               size_t *size, void **context);
void intake_finish(void *server, struct MHD_Connection *connection, void **context,
                   enum MHD_RequestTerminationCode why);

/* Checks the key, the Host and the Origin, and sets the CORS headers. */
bool guard_admit(Exchange *exchange, bool needs_key, bool is_preflight, berth_error *error);
/* Sets the server's key: the owner's, or else one that it keeps if any address is not loopback. */
bool guard_choose_key(Server *server, bool is_exposed, berth_error *error);

/* Queues the response if there is one, and else suspends. */
enum MHD_Result exchange_proceed(Exchange *exchange);
void exchange_wake(Exchange *exchange);
/* The client is gone, or the response has been sent. */
void exchange_abandon(Exchange *exchange);

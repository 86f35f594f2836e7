/* One HTTP request and its response, as a dialect sees them. It belongs to the loop's thread.
 *
 * A route may answer at once or later. The exchange is good until the route has responded or ended
 * its stream, or until `on_gone`; use it for nothing after that. */
#pragma once

#include "dispatch/core.h"
#include "http/json.h"

typedef struct Exchange Exchange;

typedef struct {
    const char *method;
    const char *path; /* With a '*' at its end, it is a prefix. NULL ends a list. */
    void (*handle)(Exchange *exchange);
    bool takes_json; /* The body is parsed first. */
    bool is_public;  /* It needs no key. */
} Route;

Core *exchange_core(const Exchange *exchange);
/* Lasts as long as the exchange. */
upb_Arena *exchange_arena(const Exchange *exchange);
/* What a '*' matched, decoded. */
const char *exchange_rest_of_path(const Exchange *exchange);
/* Names the request's key, alike on every node, for prompt caches and fair queues. "" for none. */
const char *exchange_caller(const Exchange *exchange);
/* Fails with `forbidden` if keys are required and this one is no admin's. */
bool exchange_check_admin(const Exchange *exchange, const char *deed, berth_error *error);
const char *exchange_header(const Exchange *exchange, const char *name);
/* Stops at the first call that returns false, and is false then. */
bool exchange_each_parameter(const Exchange *exchange,
                             bool (*visit)(void *owner, const char *name, const char *value),
                             void *owner);
/* These two last until `handle` returns. */
upb_StringView exchange_body(const Exchange *exchange);
json_object *exchange_json(const Exchange *exchange);

/* For a route that answers later. */
typedef struct {
    void (*on_gone)(void *owner);    /* The client left. */
    void (*on_drained)(void *owner); /* Optional: it has caught up after a full exchange_flush(). */
    bool streams; /* A long silence begins the event stream, and puts comments on it. */
    void *owner;
} Watcher;
void exchange_watch(Exchange *exchange, Watcher watcher);

/* Replaces any earlier value; an empty one removes it. `name` must be a constant. */
void exchange_set_header(Exchange *exchange, const char *name, upb_StringView value);

/* Where the route writes its body or its events. */
berth_buffer *exchange_out(Exchange *exchange);

/* Sends what was written, as JSON. */
void exchange_respond(Exchange *exchange, unsigned status);
void exchange_fail(Exchange *exchange, const berth_error *error);

/* Sends what was written, as server-sent events. False if the client is far behind. */
bool exchange_flush(Exchange *exchange);
bool exchange_is_streaming(const Exchange *exchange);
void exchange_end_stream(Exchange *exchange);

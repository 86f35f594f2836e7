/* The node's end of a link to one engine or to another node, and with it the stream contract:
 *
 * - A stream gets numbered events, of which exactly one, the last, is `done` or `error`.
 *   A call gets exactly one reply.
 * - That holds when the link ends too: whatever is open then gets an error.
 * - No callback runs from within the call that causes it.
 * - A paused stream gets at most its window of further bytes, and holds up no other.
 *
 * Everything here belongs to the loop's thread. */
#pragma once

#include "link/frame.h"
#include "plugin/plugin.h"

#include <uv.h>

typedef struct Link Link;

/* Called once, after the last stream's last event. The link is freed when it returns. */
typedef void (*LinkEnded)(void *owner, const berth_error *why);

/* The plugin must have passed its check. */
Link *link_in_process(uv_loop_t *loop, Plugin *plugin, LinkEnded on_ended, void *owner);

/* Starts a worker for the engine at `source`. The first call on the link must be DESCRIBE. */
Link *link_to_worker(uv_loop_t *loop, const char *source, LinkEnded on_ended, void *owner);

/* Stops the engine's work without waiting for it to finish. */
void link_close(Link *link);

/* Kills a worker that has left a cancel, or any call but a load, unanswered for so long. */
void link_kill_if_hung(Link *link, double seconds);

/* False from link_close(), or from the first sign that the other end is gone. */
bool link_is_alive(const Link *link);
int link_worker_pid(const Link *link);
/* The first breach of the contract by the engine, or NULL. */
const char *link_breach(const Link *link);

/* Messages, and the arena that they are in, last for the callback. */
typedef void (*ReplyHandler)(void *owner, const berth_v1_Reply *reply);
typedef void (*EventHandler)(void *owner, berth_v1_Event *event, upb_Arena *arena);

/* Returns the call's id. */
uint64_t link_call(Link *link, berth_v1_FrameType type, uint64_t model, berth_bytes argument,
                   ReplyHandler on_reply, void *owner);

enum { DEFAULT_WINDOW = 16384 };

/* Returns the stream's id, which is good until its last event. */
uint64_t link_open(Link *link, uint64_t model, berth_bytes request, size_t window,
                   EventHandler on_event, void *owner);
/* The same for a frame of any type. Its `credit` is the window. */
uint64_t link_open_as(Link *link, Frame opening, EventHandler on_event, void *owner);
/* On a link to another node: bytes of input that it has not passed on yet. */
size_t link_backlog(const Link *link, uint64_t stream);
void link_send(Link *link, uint64_t stream, berth_bytes input);
void link_pause(Link *link, uint64_t stream, bool paused);
void link_cancel(Link *link, uint64_t stream);

static inline bool event_is_last(const berth_v1_Event *event)
{
    return berth_v1_Event_has_done(event) || berth_v1_Event_has_error(event);
}

/* A DescribeElsewhere: asks a short-lived worker, so that a plugin that crashes costs nothing. */
berth_v1_EngineInfo *describe_in_worker(const char *source, berth_bytes check_request,
                                        upb_Arena *arena);

#include "link/carrier.h"

#include "base/id_map.h"

#include <stdlib.h>

/* An open call or stream. */
typedef struct {
    uint64_t id;
    ReplyHandler on_reply;
    EventHandler on_event;
    void *owner;
    uint64_t events;
    size_t window;
    size_t owed;    /* Bytes that were read, and not yet granted again. */
    size_t untaken; /* Bytes of input. */
    bool paused;
    uint64_t due_since; /* By uv_hrtime(). 0 while it may take as long as it likes. */
} Exchange;

static void transmit(Link *link, const Frame *frame)
{
    if (!link->dying) {
        link->transmit(link, frame);
    }
}

static uint64_t begin(Link *link, Exchange wanted, Frame frame)
{
    Exchange *exchange = BERTH_NEW(Exchange);
    *exchange = wanted;
    exchange->id = frame.id = ++link->last_id;
    id_map_add(&link->exchanges, exchange);
    transmit(link, &frame);
    return frame.id;
}

uint64_t link_call(Link *link, berth_v1_FrameType type, uint64_t model, berth_bytes argument,
                   ReplyHandler on_reply, void *owner)
{
    uint64_t now = type == FRAME(LOAD) ? 0 : uv_hrtime();
    return begin(link, (Exchange){.on_reply = on_reply, .owner = owner, .due_since = now},
                 (Frame){.type = type, .model = model, .payload = argument});
}

uint64_t link_open_as(Link *link, Frame opening, EventHandler on_event, void *owner)
{
    return begin(link, (Exchange){.on_event = on_event, .owner = owner, .window = opening.credit},
                 opening);
}

uint64_t link_open(Link *link, uint64_t model, berth_bytes request, size_t window,
                   EventHandler on_event, void *owner)
{
    Frame opening = {.type = FRAME(OPEN), .model = model, .credit = window, .payload = request};
    return link_open_as(link, opening, on_event, owner);
}

size_t link_backlog(const Link *link, uint64_t stream)
{
    const Exchange *exchange = id_map_find(&link->exchanges, stream);
    return exchange ? exchange->untaken : 0;
}

void link_send(Link *link, uint64_t stream, berth_bytes input)
{
    Exchange *exchange = id_map_find(&link->exchanges, stream);
    if (exchange) {
        exchange->untaken += input.size;
    }
    transmit(link, &(Frame){.type = FRAME(INPUT), .id = stream, .payload = input});
}

void link_cancel(Link *link, uint64_t stream)
{
    Exchange *exchange = id_map_find(&link->exchanges, stream);
    if (exchange && !exchange->due_since) {
        exchange->due_since = uv_hrtime();
    }
    transmit(link, &(Frame){.type = FRAME(CANCEL), .id = stream});
}

/* Half a window at a time: few frames, and the engine never runs dry. */
static void grant(Link *link, Exchange *stream)
{
    if (!stream->paused && 2 * stream->owed >= stream->window) {
        transmit(link, &(Frame){.type = FRAME(CREDIT), .id = stream->id, .credit = stream->owed});
        stream->owed = 0;
    }
}

void link_pause(Link *link, uint64_t stream, bool paused)
{
    Exchange *exchange = id_map_find(&link->exchanges, stream);
    if (exchange) {
        exchange->paused = paused;
        grant(link, exchange);
    }
}

static void fail(Link *link, Exchange *exchange, const berth_error *why)
{
    upb_Arena *arena = upb_Arena_New();
    berth_v1_Error *error = berth_error_to_message(why, arena);
    id_map_remove(&link->exchanges, exchange->id);
    if (exchange->on_event) {
        berth_v1_Event *event = berth_v1_Event_new(arena);
        berth_v1_Event_set_number(event, exchange->events + 1);
        berth_v1_Event_set_error(event, error);
        exchange->on_event(exchange->owner, event, arena);
    } else {
        berth_v1_Reply *reply = berth_v1_Reply_new(arena);
        berth_v1_Reply_set_error(reply, error);
        exchange->on_reply(exchange->owner, reply);
    }
    free(exchange);
    upb_Arena_Free(arena);
}

/* The two below return the engine's breach, or NULL once they have delivered the frame. */

static const char *receive_reply(Link *link, Exchange *call, const Frame *frame, upb_Arena *arena)
{
    const berth_v1_Reply *reply = BERTH_DECODE(Reply, frame->payload, arena);
    if (!reply) {
        return "gave a malformed reply";
    }
    id_map_remove(&link->exchanges, call->id);
    call->on_reply(call->owner, reply);
    free(call);
    return NULL;
}

static const char *receive_event(Link *link, Exchange *stream, const Frame *frame, upb_Arena *arena)
{
    berth_v1_Event *event = BERTH_DECODE(Event, frame->payload, arena);
    bool last = frame->type == FRAME(LAST);
    if (!event) {
        return "emitted a malformed event, or text that is not UTF-8";
    }
    if (berth_v1_Event_number(event) != stream->events + 1) {
        return "emitted events out of order";
    }
    if (event_is_last(event) != last) {
        return "marked the wrong event as the last";
    }
    stream->events++;
    stream->owed += frame->payload.size;
    if (last) {
        id_map_remove(&link->exchanges, stream->id);
    }
    stream->on_event(stream->owner, event, arena);
    if (last) {
        free(stream);
    } else {
        grant(link, stream);
    }
    return NULL;
}

void link_receive(Link *link, const Frame *frame)
{
    Exchange *exchange = id_map_find(&link->exchanges, frame->id);
    if (exchange && frame->type == FRAME(TAKEN)) {
        exchange->untaken -= frame->credit < exchange->untaken ? frame->credit : exchange->untaken;
        return;
    }
    const char *breach = "emitted an event after a stream's last";
    if (exchange) {
        char space[2048];
        upb_Arena *arena = upb_Arena_Init(space, sizeof space, &upb_alloc_global);
        breach = exchange->on_event ? receive_event(link, exchange, frame, arena)
                                    : receive_reply(link, exchange, frame, arena);
        upb_Arena_Free(arena);
    }
    if (!breach) {
        return;
    }
    link->breach = link->breach ? link->breach : breach;
    exchange = id_map_find(&link->exchanges, frame->id);
    if (exchange) {
        berth_error error;
        BERTH_FAIL(&error, ENGINE_FAILED, "the engine %s; try 'berth engine check' on it", breach);
        link_cancel(link, frame->id);
        fail(link, exchange, &error);
    }
}

void link_end(Link *link, const berth_error *why)
{
    berth_error hung;
    if (link->is_hung) {
        BERTH_FAIL(&hung, WORKER_DIED,
                   "the engine's worker process stopped answering, and was killed (hang_seconds); "
                   "the next request gets a new worker");
        why = &hung;
    }
    link->dying = true;
    while (link->exchanges.count) {
        fail(link, link->exchanges.items[0], why);
    }
    list_free(&link->exchanges);
    link->on_ended(link->owner, why);
}

void link_close(Link *link)
{
    if (!link->dying) {
        link->dying = true;
        link->shut(link);
    }
}

void link_kill_if_hung(Link *link, double seconds)
{
    for (size_t i = 0; i < link->exchanges.count && link->worker_pid && !link->dying; i++) {
        uint64_t since = ((Exchange *)link->exchanges.items[i])->due_since;
        if (since && (double)(uv_hrtime() - since) > seconds * 1e9) {
            link->is_hung = true;
            link_close(link);
        }
    }
}

bool link_is_alive(const Link *link)
{
    return !link->dying;
}

int link_worker_pid(const Link *link)
{
    return link->worker_pid;
}

const char *link_breach(const Link *link)
{
    return link->breach;
}

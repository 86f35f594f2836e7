/* A request or a subscription, as the program sees it.
 *
 * `call` and `subscriber` belong to Berth's thread. `lock` guards the queue that berth_read()
 * takes from. A stream is freed by mail, so that earlier mail about it is handled first. */
#include "capi/instance.h"

#include "dispatch/call.h"

#include <stdlib.h>

/* An unread stream pauses at this many messages, and goes on at half as many. */
enum { MOST_QUEUED = 64 };

struct berth_stream {
    berth *owner;
    berth_encoding encoding;
    berth_handler handler;
    void *user;
    Call *call;
    Subscriber *subscriber;

    uv_mutex_t lock;
    uv_cond_t arrival;
    List queue; /* berth_buffers. */
    bool paused;
    bool ended;

    berth_buffer *being_read;
};

static void free_message(berth_buffer *message)
{
    if (message) {
        berth_buffer_free(message);
        free(message);
    }
}

/* `message` may be NULL. Returns whether there is room for more. */
static bool enqueue(berth_stream *stream, berth_buffer *message, bool last)
{
    uv_mutex_lock(&stream->lock);
    if (message) {
        list_add(&stream->queue, message);
    }
    stream->ended |= last;
    stream->paused |= stream->queue.count >= MOST_QUEUED;
    bool has_room = !stream->paused;
    uv_cond_signal(&stream->arrival);
    uv_mutex_unlock(&stream->lock);
    return has_room;
}

static bool deliver(berth_stream *stream, const char *type, const void *message, bool last)
{
    berth_buffer *bytes = BERTH_NEW(berth_buffer);
    *bytes = message_encode(type, stream->encoding, message);
    if (!stream->handler) {
        return enqueue(stream, bytes, last);
    }
    bool wants_more = stream->handler(stream->user, berth_buffer_bytes(bytes), last);
    free_message(bytes);
    return wants_more;
}

static void on_event(void *owner, berth_v1_Event *event, upb_Arena *arena)
{
    berth_stream *stream = owner;
    if (event_is_last(event)) {
        stream->call = NULL;
    }
    if (!deliver(stream, "Event", event, event_is_last(event)) && stream->call) {
        call_pause(stream->call, true);
    }
}

static bool on_artifact(void *owner, const berth_v1_Publication *artifact)
{
    return deliver(owner, "Publication", artifact, false);
}

static void stream_free(void *argument)
{
    berth_stream *stream = argument;
    for (size_t i = 0; i < stream->queue.count; i++) {
        free_message(stream->queue.items[i]);
    }
    list_free(&stream->queue);
    free_message(stream->being_read);
    uv_cond_destroy(&stream->arrival);
    uv_mutex_destroy(&stream->lock);
    free(stream);
}

typedef struct {
    berth_stream *stream;
    void *message;
    upb_Arena *arena;
    berth_error *error;
    bool ok;
} Opening;

static void open_call(void *argument)
{
    Opening *opening = argument;
    berth_stream *stream = opening->stream;
    stream->call = call_open(stream->owner->core, opening->message, opening->arena, on_event,
                             stream, opening->error);
    opening->ok = stream->call != NULL;
}

static void open_subscription(void *argument)
{
    Opening *opening = argument;
    berth_stream *stream = opening->stream;
    stream->subscriber = bus_subscribe(stream->owner->core->bus, opening->message, on_artifact,
                                       stream, opening->error);
    opening->ok = stream->subscriber != NULL;
}

static berth_stream *start(berth_stream wanted, const char *type, berth_bytes bytes,
                           MailHandler open, berth_error *error)
{
    berth_stream *stream = BERTH_NEW(berth_stream);
    *stream = wanted;
    uv_mutex_init(&stream->lock);
    uv_cond_init(&stream->arrival);
    Opening opening = {.stream = stream, .arena = upb_Arena_New(), .error = error};
    opening.message = message_decode(type, stream->encoding, bytes, opening.arena, error);
    if (opening.message) {
        instance_run(stream->owner, open, &opening);
    }
    upb_Arena_Free(opening.arena);
    if (!opening.ok) {
        stream_free(stream);
        return NULL;
    }
    return stream;
}

berth_stream *berth_open(berth *self, berth_encoding encoding, berth_bytes request,
                         berth_handler handler, void *user, berth_error *error)
{
    berth_stream wanted = {.owner = self, .encoding = encoding, .handler = handler, .user = user};
    return start(wanted, "Request", request, open_call, error);
}

berth_stream *berth_subscribe(berth *self, berth_encoding encoding, berth_bytes subscription,
                              berth_handler handler, void *user, berth_error *error)
{
    berth_stream wanted = {.owner = self, .encoding = encoding, .handler = handler, .user = user};
    return start(wanted, "Subscription", subscription, open_subscription, error);
}

berth_read_result berth_read(berth_stream *stream, int timeout_ms, berth_bytes *message)
{
    free_message(stream->being_read);
    uint64_t deadline = uv_hrtime() + ((uint64_t)timeout_ms * 1000000);
    uv_mutex_lock(&stream->lock);
    while (!stream->queue.count && !stream->ended) {
        uint64_t now = uv_hrtime();
        if (timeout_ms < 0) {
            uv_cond_wait(&stream->arrival, &stream->lock);
        } else if (now >= deadline ||
                   uv_cond_timedwait(&stream->arrival, &stream->lock, deadline - now)) {
            break;
        }
    }
    stream->being_read = stream->queue.count ? list_take(&stream->queue, 0) : NULL;
    berth_read_result nothing = stream->ended ? BERTH_READ_END : BERTH_READ_TIMEOUT;
    bool resumes = stream->paused && stream->queue.count <= MOST_QUEUED / 2;
    stream->paused &= !resumes;
    uv_mutex_unlock(&stream->lock);
    if (resumes) {
        berth_resume(stream);
    }
    *message = stream->being_read ? berth_buffer_bytes(stream->being_read) : (berth_bytes){0};
    return stream->being_read ? BERTH_READ_MESSAGE : nothing;
}

typedef struct {
    berth_stream *stream;
    berth_bytes input;
    bool can_wait;
    bool must_wait;
} Sending;

static void send_input(void *argument)
{
    Sending *sending = argument;
    Call *call = sending->stream->call;
    sending->must_wait = call && sending->can_wait && call_backlog(call) >= INPUT_WINDOW;
    if (call && !sending->must_wait) {
        call_send(call, sending->input);
    }
}

bool berth_send(berth_stream *stream, berth_bytes input, berth_error *error)
{
    upb_Arena *arena = upb_Arena_New();
    const berth_v1_Input *message = message_decode("Input", stream->encoding, input, arena, error);
    if (message) {
        berth_error ignored;
        Sending sending = {stream, BERTH_ENCODE(Input, message, arena),
                           instance_can_wait(stream->owner, &ignored)};
        for (instance_run(stream->owner, send_input, &sending); sending.must_wait;
             instance_run(stream->owner, send_input, &sending)) {
            uv_sleep(1);
        }
    }
    upb_Arena_Free(arena);
    return message != NULL;
}

static void resume(void *argument)
{
    berth_stream *stream = argument;
    if (stream->call) {
        call_pause(stream->call, false);
    } else if (stream->subscriber) {
        bus_resume(stream->owner->core->bus, stream->subscriber);
    }
}

void berth_resume(berth_stream *stream)
{
    mailbox_post(stream->owner->mailbox, resume, stream);
}

static void cancel(void *argument)
{
    berth_stream *stream = argument;
    if (stream->call) {
        call_cancel(stream->call);
    } else if (stream->subscriber) {
        bus_unsubscribe(stream->owner->core->bus, stream->subscriber);
        stream->subscriber = NULL;
        enqueue(stream, NULL, true);
    }
}

void berth_cancel(berth_stream *stream)
{
    mailbox_post(stream->owner->mailbox, cancel, stream);
}

static void detach(void *argument)
{
    berth_stream *stream = argument;
    if (stream->call) {
        call_abandon(stream->call);
        stream->call = NULL;
    }
    cancel(stream);
}

void berth_close(berth_stream *stream)
{
    if (stream) {
        instance_run(stream->owner, detach, stream);
        mailbox_post(stream->owner->mailbox, stream_free, stream);
    }
}

/* One stream, at the engine's end.
 *
 * The engine's threads use the sink: they spend `credit`, count `events` and set `ended`. All else
 * happens on the loop, which frees the stream only in close_stream(), after the last event. */
#include "link/host_private.h"

#include "base/id_map.h"

#include <stdatomic.h>
#include <stdlib.h>

typedef struct {
    uint64_t id;
    berth_sink sink;
    Host *host;
    HostedModel *model;
    berth_engine_stream *handle;
    _Atomic int64_t credit;
    _Atomic uint64_t events;
    atomic_bool ended;
    bool cancelled;
} HostedStream;

static HostedStream *stream_of(berth_sink *sink)
{
    return (HostedStream *)((char *)sink - offsetof(HostedStream, sink));
}

static void close_stream(void *argument)
{
    HostedStream *stream = argument;
    Host *host = stream->host;
    if (stream->handle) {
        host->engine->close(stream->handle);
    }
    if (stream->model && --stream->model->streams == 0) {
        deferred_ask(host->tidy);
    }
    id_map_remove(&host->streams, stream->id);
    free(stream);
}

/* Encoded messages that are joined read as one, so the event need not be parsed. */
static void add_number(berth_buffer *event, uint64_t number)
{
    char space[1024];
    upb_Arena *arena = upb_Arena_Init(space, sizeof space, &upb_alloc_global);
    berth_v1_Event *numbered = berth_v1_Event_new(arena);
    berth_v1_Event_set_number(numbered, number);
    berth_bytes bytes = BERTH_ENCODE(Event, numbered, arena);
    berth_buffer_add(event, bytes.data, bytes.size);
    upb_Arena_Free(arena);
}

static void emit(berth_sink *sink, berth_bytes event, bool last)
{
    HostedStream *stream = stream_of(sink);
    Host *host = stream->host;
    berth_buffer bytes = {0};
    berth_buffer_add(&bytes, event.data, event.size);
    add_number(&bytes, ++stream->events);
    stream->credit -= (int64_t)bytes.size;
    bool ends = last && !atomic_exchange(&stream->ended, true);
    host->output(host->owner, &(Frame){.type = last ? FRAME(LAST) : FRAME(EVENT),
                                       .id = stream->id,
                                       .payload = berth_buffer_bytes(&bytes)});
    berth_buffer_free(&bytes);
    if (ends) {
        mailbox_post(host->mailbox, close_stream, stream);
    }
}

static bool has_credit(berth_sink *sink)
{
    return stream_of(sink)->credit > 0;
}

static void emit_refusal(HostedStream *stream, const KeptReply *refusal)
{
    upb_Arena *arena = upb_Arena_New();
    const berth_v1_Reply *reply = BERTH_DECODE(Reply, refusal->bytes, arena);
    berth_error error;
    if (reply && berth_v1_Reply_has_error(reply)) {
        berth_error_from_message(&error, berth_v1_Reply_error(reply));
    } else {
        BERTH_FAIL(&error, ENGINE_FAILED, "engine %s %s", stream->host->engine->name,
                   stream->model ? "refused, and gave no cause" : "has no such model loaded");
    }
    berth_emit_error(&stream->sink, &error);
    upb_Arena_Free(arena);
}

void host_open_stream(Host *host, const Frame *frame)
{
    HostedModel *model = id_map_find(&host->models, frame->model);
    HostedStream *stream = BERTH_NEW(HostedStream);
    *stream = (HostedStream){.id = frame->id,
                             .sink = {emit, has_credit},
                             .host = host,
                             .credit = (int64_t)frame->credit};
    id_map_add(&host->streams, stream);

    KeptReply refusal = kept_reply();
    if (model && !model->leaving) {
        stream->model = model;
        model->streams++;
        stream->handle =
            host->engine->open(model->handle, frame->payload, &stream->sink, &refusal.reply);
    }
    if (!stream->handle) {
        emit_refusal(stream, &refusal);
    }
    berth_buffer_free(&refusal.bytes);
}

static void cancel(HostedStream *stream)
{
    if (!stream->cancelled && !stream->ended) {
        stream->cancelled = true;
        stream->host->engine->cancel(stream->handle);
    }
}

void host_steer_stream(Host *host, const Frame *frame)
{
    HostedStream *stream = id_map_find(&host->streams, frame->id);
    if (!stream || stream->ended) {
        return;
    }
    if (frame->type == FRAME(CANCEL)) {
        cancel(stream);
    } else if (frame->type == FRAME(CREDIT)) {
        if (atomic_fetch_add(&stream->credit, (int64_t)frame->credit) <= 0) {
            host->engine->resume(stream->handle);
        }
    } else if (host->engine->send) {
        host->engine->send(stream->handle, frame->payload);
    }
}

void host_cancel_streams(Host *host, const HostedModel *model)
{
    for (size_t i = 0; i < host->streams.count; i++) {
        HostedStream *stream = host->streams.items[i];
        if (stream->model == model) {
            cancel(stream);
        }
    }
}

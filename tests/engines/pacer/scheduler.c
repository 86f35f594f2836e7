#include "scheduler.h"

#include <stdlib.h>
#include <sys/param.h>

/* A late wake-up is made good in the next steps, so that a busy host does not change the pace.
 * Beyond this much it is a freeze, and the time is lost. */
static const uint64_t MOST_CATCHING_UP_NS = 50000000;

typedef struct {
    Stream **answering;
    size_t count;
    size_t decoded;
    size_t read;
} Step;

static Stream *take_finished(Scheduler *scheduler)
{
    for (Stream **link = &scheduler->streams; *link; link = &(*link)->next) {
        Stream *stream = *link;
        if (stream_is_over(stream)) {
            *link = stream->next;
            if (stream->has_begun && !stream->unread) {
                cache_keep(&scheduler->cache, stream);
            }
            return stream;
        }
    }
    return NULL;
}

static void begin(Scheduler *scheduler, Stream *stream)
{
    size_t tokens = count_tokens(stream->text.size);
    size_t found = cache_find(&scheduler->cache, stream);
    stream->has_begun = true;
    stream->cached = MIN(found, tokens - 1); /* The last one is read again for its logits. */
    stream->unread = tokens - stream->cached;
}

static void plan_step(Scheduler *scheduler, Step *step)
{
    long seats = scheduler->pace.parallel;
    for (Stream *stream = scheduler->streams; stream; stream = stream->next) {
        stream->is_in_step = seats && stream->sink->has_credit(stream->sink);
        if (!stream->is_in_step) {
            continue;
        }
        seats--;
        size_t room = scheduler->pace.chunk_tokens - step->read;
        if (!stream->has_begun && room) {
            begin(scheduler, stream);
        } else if (stream->has_begun && !stream->unread) {
            step->decoded++;
        }
        size_t part = MIN(stream->unread, room);
        stream->unread -= part;
        step->read += part;
        if (stream->has_begun && !stream->unread) {
            step->answering[step->count++] = stream;
        }
    }
}

static uint64_t step_ns(const Pace *pace, const Step *step)
{
    size_t us = pace->step_us + (pace->stream_us * step->decoded) + (pace->prefill_us * step->read);
    return (uint64_t)((double)us * 1000 / pace->speed);
}

/* Returns when the step was due to end. */
static uint64_t take_step(Scheduler *scheduler, const Step *step, uint64_t start)
{
    uint64_t now = uv_hrtime();
    uint64_t due = MAX(start, now - MOST_CATCHING_UP_NS) + step_ns(&scheduler->pace, step);
    for (; now < due && !scheduler->is_stopping; now = uv_hrtime()) {
        uv_cond_timedwait(&scheduler->change, &scheduler->lock, due - now);
    }
    uv_mutex_unlock(&scheduler->lock);
    for (size_t i = 0; i < step->count; i++) {
        stream_emit_token(step->answering[i]);
    }
    uv_mutex_lock(&scheduler->lock);
    return due;
}

static void run(void *argument)
{
    Scheduler *scheduler = argument;
    Stream **answering = (Stream **)berth_alloc(scheduler->pace.parallel, sizeof *answering);
    uint64_t clock = uv_hrtime();
    uv_mutex_lock(&scheduler->lock);
    while (!scheduler->is_stopping) {
        scheduler->has_news = false;
        Stream *finished = take_finished(scheduler);
        if (finished) {
            uv_mutex_unlock(&scheduler->lock);
            stream_end(finished);
            uv_mutex_lock(&scheduler->lock);
            continue;
        }
        Step step = {answering};
        plan_step(scheduler, &step);
        if (step.count || step.read) {
            clock = take_step(scheduler, &step, clock);
            continue;
        }
        while (!scheduler->has_news && !scheduler->is_stopping) {
            uv_cond_wait(&scheduler->change, &scheduler->lock);
        }
        clock = uv_hrtime();
    }
    uv_mutex_unlock(&scheduler->lock);
    free((void *)answering);
}

Scheduler *scheduler_start(const Pace *pace)
{
    Scheduler *scheduler = BERTH_NEW(Scheduler);
    scheduler->pace = *pace;
    scheduler->cache.most_tokens = pace->cache_tokens;
    uv_mutex_init(&scheduler->lock);
    uv_cond_init(&scheduler->change);
    uv_thread_create(&scheduler->thread, run, scheduler);
    return scheduler;
}

void scheduler_stop(Scheduler *scheduler)
{
    uv_mutex_lock(&scheduler->lock);
    scheduler->is_stopping = true;
    uv_cond_signal(&scheduler->change);
    uv_mutex_unlock(&scheduler->lock);
    uv_thread_join(&scheduler->thread);
    cache_shrink(&scheduler->cache, 0);
    uv_cond_destroy(&scheduler->change);
    uv_mutex_destroy(&scheduler->lock);
    free(scheduler);
}

void scheduler_rouse(Scheduler *scheduler, Stream *added)
{
    uv_mutex_lock(&scheduler->lock);
    Stream **end = &scheduler->streams;
    while (*end) {
        end = &(*end)->next;
    }
    *end = added;
    scheduler->has_news = true;
    uv_cond_signal(&scheduler->change);
    uv_mutex_unlock(&scheduler->lock);
}

static void add_label(berth_v1_ModelReport *report, const berth_buffer *label, upb_Arena *arena)
{
    if (label->size) {
        berth_v1_ModelReport_add_cache_labels(
            report, berth_text_copy(arena, (upb_StringView){label->data, label->size}), arena);
    }
}

void scheduler_report(Scheduler *scheduler, berth_reply *reply)
{
    upb_Arena *arena = upb_Arena_New();
    berth_v1_Reply *result = berth_v1_Reply_new(arena);
    berth_v1_ModelReport *report = berth_v1_Reply_mutable_report(result, arena);
    uint32_t running = 0;
    uint32_t waiting = 0;
    uv_mutex_lock(&scheduler->lock);
    for (const Stream *stream = scheduler->streams; stream; stream = stream->next) {
        running += stream->is_in_step;
        waiting += !stream->is_in_step;
        add_label(report, &stream->label, arena);
    }
    for (const Entry *entry = scheduler->cache.entries; entry; entry = entry->next) {
        add_label(report, &entry->label, arena);
    }
    berth_v1_ModelReport_set_cached_tokens(report, scheduler->cache.tokens);
    uv_mutex_unlock(&scheduler->lock);
    berth_v1_ModelReport_set_running(report, running);
    berth_v1_ModelReport_set_waiting(report, waiting);
    berth_reply_with(reply, result, arena);
    upb_Arena_Free(arena);
}

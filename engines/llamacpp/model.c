/* A loaded model has two threads. The prompt thread renders and tokenises, so that the device
 * never waits for that; the decode thread runs the scheduler.
 *
 * `lock` guards the two desks and `labels`. A stream moves from the prompt desk's queue to the
 * decode desk's, and from there into the scheduler, where the lock is not held. */
#include "model.h"

#include "plan.h"
#include "scheduler.h"

#include <stdlib.h>
#include <sys/param.h>
#include <uv.h>

/* llama.cpp's tokenizer and Jinja both recurse with their input. */
enum { STACK_BYTES = 64 << 20 };

typedef struct {
    uv_thread_t thread;
    uv_cond_t bell;
    Stream *queue;
    bool rung; /* Something changed since the thread last looked. */
} Desk;

struct berth_engine_model {
    Spec spec;
    Setup setup;
    Prompter prompter;
    Scheduler scheduler;
    uint32_t context;

    uv_mutex_t lock;
    Desk prompt_desk;
    Desk decode_desk;
    atomic_bool stopping;
    atomic_bool should_trim;

    /* For reports. */
    berth_buffer labels; /* An encoded ModelReport with nothing else. */
    _Atomic uint32_t open_streams;
    _Atomic uint32_t running;
    _Atomic uint64_t idle_tokens;
    _Atomic uint64_t elastic_bytes;
};

/* `stream` may be NULL. */
static void ring(berth_engine_model *model, Desk *desk, Stream *stream)
{
    uv_mutex_lock(&model->lock);
    Stream **end = &desk->queue;
    while (*end) {
        end = &(*end)->next;
    }
    *end = stream;
    desk->rung = true;
    uv_cond_signal(&desk->bell);
    uv_mutex_unlock(&model->lock);
}

static Stream *take_queue(berth_engine_model *model, Desk *desk, bool wait)
{
    uv_mutex_lock(&model->lock);
    while (wait && !desk->rung) {
        uv_cond_wait(&desk->bell, &model->lock);
    }
    Stream *streams = desk->queue;
    desk->queue = NULL;
    desk->rung = false;
    uv_mutex_unlock(&model->lock);
    return streams;
}

static void prepare_prompts(void *argument)
{
    berth_engine_model *model = argument;
    while (!model->stopping) {
        for (Stream *stream = take_queue(model, &model->prompt_desk, true), *next; stream;
             stream = next) {
            next = stream->next;
            stream->next = NULL;
            if (!stream->cancelled) {
                stream_prepare(stream, &model->prompter, &model->scheduler.lexicon, model->context);
            }
            if (stream_is_over(stream)) {
                stream_end(stream);
            } else {
                ring(model, &model->decode_desk, stream);
            }
        }
    }
}

static void publish_labels(berth_engine_model *model)
{
    upb_Arena *arena = upb_Arena_New();
    berth_v1_ModelReport *report = berth_v1_ModelReport_new(arena);
    cache_list_labels(&model->scheduler.cache, report, arena);
    berth_bytes bytes = BERTH_ENCODE(ModelReport, report, arena);
    uv_mutex_lock(&model->lock);
    model->labels.size = 0;
    berth_buffer_add(&model->labels, bytes.data, bytes.size);
    uv_mutex_unlock(&model->lock);
    model->scheduler.cache.has_changed = false;
    upb_Arena_Free(arena);
}

static void decode(void *argument)
{
    berth_engine_model *model = argument;
    Scheduler *scheduler = &model->scheduler;
    for (bool busy = false; !model->stopping;) {
        scheduler_add(scheduler, take_queue(model, &model->decode_desk, !busy));
        if (atomic_exchange(&model->should_trim, false)) {
            cache_trim(&scheduler->cache);
        }
        busy = scheduler_step(scheduler) || cache_use_idle_time(&scheduler->cache);
        if (scheduler->cache.has_changed) {
            publish_labels(model);
        }
        model->running = (uint32_t)scheduler->cache.owned;
        model->idle_tokens = cache_idle_tokens(&scheduler->cache);
        model->elastic_bytes = cache_elastic_bytes(&scheduler->cache);
    }
}

static void open_desk(berth_engine_model *model, Desk *desk, uv_thread_cb work)
{
    uv_thread_options_t options = {.flags = UV_THREAD_HAS_STACK_SIZE, .stack_size = STACK_BYTES};
    if (uv_cond_init(&desk->bell) != 0 ||
        uv_thread_create_ex(&desk->thread, &options, work, model) != 0) {
        abort();
    }
}

static void close_desk(berth_engine_model *model, Desk *desk)
{
    ring(model, desk, NULL);
    uv_thread_join(&desk->thread);
    uv_cond_destroy(&desk->bell);
}

static void model_free(berth_engine_model *model)
{
    scheduler_close(&model->scheduler);
    prompter_close(&model->prompter);
    setup_close(&model->setup);
    spec_free(&model->spec);
    berth_buffer_free(&model->labels);
    free(model);
}

static bool load(berth_engine_model *model, berth_v1_LoadedModel *loaded, berth_error *error)
{
    const Spec *spec = &model->spec;
    Setup *setup = &model->setup;
    if (!setup_open(setup, spec, false, error) ||
        !prompter_open(&model->prompter, setup->model,
                       berth_v1_LoadOptions_chat_template(spec->options), error) ||
        !scheduler_open(&model->scheduler, setup, error)) {
        return false;
    }
    shelf_open(&model->scheduler.cache.shelf, setup,
               berth_v1_LoadOptions_saved_cache(spec->options));
    uint32_t context = berth_v1_LoadOptions_context(spec->options);
    model->context = context ? context : MIN(setup->context.n_ctx, model->prompter.trained_context);
    berth_v1_LoadedModel_set_context(loaded, model->context);
    berth_v1_LoadedModel_set_parallel(loaded, setup->parallel);
    berth_v1_LoadedModel_set_reusable_tokens(loaded, cache_most_tokens(&model->scheduler.cache));
    return plan_measure(setup, spec, model->scheduler.cache.pool.context,
                        berth_v1_LoadedModel_mutable_memory(loaded, spec->arena), error);
}

berth_engine_model *model_load(berth_bytes spec, berth_reply *reply)
{
    berth_engine_model *model = BERTH_NEW(berth_engine_model);
    berth_error error;
    bool readable = spec_read(&model->spec, spec, &error);
    upb_Arena *arena = model->spec.arena;
    berth_v1_Reply *result = berth_v1_Reply_new(arena);
    if (!readable || !load(model, berth_v1_Reply_mutable_loaded(result, arena), &error)) {
        berth_reply_error(reply, &error);
        model_free(model);
        return NULL;
    }
    berth_reply_with(reply, result, arena);
    uv_mutex_init(&model->lock);
    publish_labels(model);
    model->elastic_bytes = cache_elastic_bytes(&model->scheduler.cache);
    open_desk(model, &model->prompt_desk, prepare_prompts);
    open_desk(model, &model->decode_desk, decode);
    return model;
}

void model_unload(berth_engine_model *model)
{
    model->stopping = true;
    close_desk(model, &model->prompt_desk);
    close_desk(model, &model->decode_desk);
    uv_mutex_destroy(&model->lock);
    cache_save(&model->scheduler.cache);
    model_free(model);
}

void model_report(berth_engine_model *model, berth_reply *reply)
{
    upb_Arena *arena = upb_Arena_New();
    berth_v1_Reply *result = berth_v1_Reply_new(arena);
    uv_mutex_lock(&model->lock);
    berth_v1_ModelReport *report = BERTH_DECODE(ModelReport, model->labels, arena);
    uv_mutex_unlock(&model->lock);
    berth_v1_Reply_set_report(result, report);
    uint32_t open = model->open_streams;
    uint32_t running = model->running;
    berth_v1_ModelReport_set_running(report, running);
    berth_v1_ModelReport_set_waiting(report, open - MIN(open, running));
    berth_v1_ModelReport_set_cached_tokens(report, model->idle_tokens);
    berth_v1_ModelReport_set_elastic_bytes(report, model->elastic_bytes);
    berth_reply_with(reply, result, arena);
    upb_Arena_Free(arena);
}

void model_trim(berth_engine_model *model)
{
    model->should_trim = true;
    ring(model, &model->decode_desk, NULL);
}

void model_limit_threads(berth_engine_model *model, uint32_t threads)
{
    model->scheduler.most_threads = threads;
}

Stream *stream_open(berth_engine_model *model, berth_bytes request, berth_sink *sink,
                    berth_reply *reply)
{
    Stream *stream = BERTH_NEW(Stream);
    *stream = (Stream){.model = model, .sink = sink, .arena = upb_Arena_New()};
    stream->request = BERTH_DECODE(Request, request, stream->arena);
    stream->usage = berth_v1_Usage_new(stream->arena);
    if (!stream->request || !berth_v1_Request_has_generate(stream->request)) {
        berth_error error;
        BERTH_FAIL(&error, INVALID_REQUEST, "the request is malformed, or has nothing to generate");
        berth_reply_error(reply, &error);
        stream_free(stream);
        return NULL;
    }
    model->open_streams++;
    ring(model, &model->prompt_desk, stream);
    return stream;
}

void stream_resume(Stream *stream)
{
    ring(stream->model, &stream->model->decode_desk, NULL);
}

void stream_cancel(Stream *stream)
{
    stream->cancelled = true;
    stream_resume(stream);
}

void stream_close(Stream *stream)
{
    stream->model->open_streams--;
    stream_free(stream);
}

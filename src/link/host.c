#include "link/host_private.h"

#include "base/id_map.h"

#include <stdlib.h>

/* One blocking operation. */
typedef struct {
    uv_work_t work;
    Host *host;
    berth_v1_FrameType type;
    uint64_t id;
    berth_buffer spec;
    berth_engine_model *model;
    KeptReply result;
} Job;

static void answer(Host *host, uint64_t id, KeptReply *result)
{
    if (id) {
        Frame frame = {
            .type = FRAME(LAST), .id = id, .payload = berth_buffer_bytes(&result->bytes)};
        host->output(host->owner, &frame);
    }
    berth_buffer_free(&result->bytes);
}

static void refuse(Host *host, uint64_t id, int32_t code, const char *message)
{
    berth_error error;
    berth_error_set(&error, code, "engine %s %s", host->engine->name, message);
    KeptReply result = kept_reply();
    berth_reply_error(&result.reply, &error);
    answer(host, id, &result);
}

static void run_job(uv_work_t *work)
{
    Job *job = (Job *)work;
    const berth_engine *engine = job->host->engine;
    berth_bytes spec = berth_buffer_bytes(&job->spec);
    if (job->type == FRAME(INSPECT)) {
        engine->inspect(spec, &job->result.reply);
    } else if (job->type == FRAME(PLAN)) {
        engine->plan(spec, &job->result.reply);
    } else if (job->type == FRAME(LOAD)) {
        job->model = engine->load(spec, &job->result.reply);
    } else {
        engine->unload(job->model);
    }
}

static void finish_job(uv_work_t *work, int status)
{
    Job *job = (Job *)work;
    Host *host = job->host;
    if (job->type == FRAME(LOAD) && job->model) {
        HostedModel *model = BERTH_NEW(HostedModel);
        *model = (HostedModel){.id = job->id, .handle = job->model};
        id_map_add(&host->models, model);
    }
    if (job->type == FRAME(LOAD) && !job->model && !job->result.bytes.size) {
        refuse(host, job->id, berth_v1_ERROR_CODE_ENGINE_FAILED,
               "failed to load, and gave no cause");
    } else {
        answer(host, job->id, &job->result);
    }
    host->jobs--;
    deferred_ask(host->tidy);
    berth_buffer_free(&job->spec);
    free(job);
}

static void start_job(Host *host, const Frame *frame, berth_engine_model *model)
{
    Job *job = BERTH_NEW(Job);
    *job = (Job){
        .host = host, .type = frame->type, .id = frame->id, .model = model, .result = kept_reply()};
    berth_buffer_add(&job->spec, frame->payload.data, frame->payload.size);
    host->jobs++;
    uv_queue_work(host->loop, &job->work, run_job, finish_job);
}

static void finish_closing(Host *host)
{
    mailbox_close(host->mailbox);
    deferred_close(host->tidy);
    plugin_release(host->plugin);
    list_free(&host->models);
    list_free(&host->streams);
    host->on_closed(host->owner);
    free(host);
}

static void tidy(void *owner)
{
    Host *host = owner;
    for (size_t i = host->models.count; i-- > 0;) {
        HostedModel *model = host->models.items[i];
        if (!model->leaving && !host->on_closed) {
            continue;
        }
        host_cancel_streams(host, model);
        if (!model->streams) {
            start_job(host, &(Frame){.type = FRAME(UNLOAD), .id = model->unload_id}, model->handle);
            free(list_take(&host->models, i));
        }
    }
    if (host->on_closed && !host->models.count && !host->jobs) {
        finish_closing(host);
    }
}

static void limit_threads(const Host *host, const HostedModel *model, berth_bytes argument)
{
    upb_Arena *arena = upb_Arena_New();
    const berth_v1_LoadOptions *options = BERTH_DECODE(LoadOptions, argument, arena);
    if (options && host->engine->limit_threads) {
        host->engine->limit_threads(model->handle, berth_v1_LoadOptions_threads(options));
    }
    upb_Arena_Free(arena);
}

static void receive_for_model(Host *host, const Frame *frame)
{
    HostedModel *model = id_map_find(&host->models, frame->model);
    if (!model || model->leaving) {
        refuse(host, frame->id, berth_v1_ERROR_CODE_NOT_FOUND, "has no such model loaded");
    } else if (frame->type == FRAME(UNLOAD)) {
        model->leaving = true;
        model->unload_id = frame->id;
        deferred_ask(host->tidy);
    } else if (frame->type == FRAME(TRIM)) {
        if (host->engine->trim) {
            host->engine->trim(model->handle);
        }
        answer(host, frame->id, &(KeptReply){0});
    } else if (frame->type == FRAME(LIMIT_THREADS)) {
        limit_threads(host, model, frame->payload);
        answer(host, frame->id, &(KeptReply){0});
    } else if (!host->engine->report) {
        refuse(host, frame->id, berth_v1_ERROR_CODE_UNSUPPORTED, "gives no reports");
    } else {
        KeptReply result = kept_reply();
        host->engine->report(model->handle, &result.reply);
        answer(host, frame->id, &result);
    }
}

void host_receive(Host *host, const Frame *frame)
{
    switch (frame->type) {
    case FRAME(OPEN):
        host_open_stream(host, frame);
        break;
    case FRAME(INPUT):
    case FRAME(CREDIT):
    case FRAME(CANCEL):
        host_steer_stream(host, frame);
        break;
    case FRAME(REPORT):
    case FRAME(TRIM):
    case FRAME(LIMIT_THREADS):
    case FRAME(UNLOAD):
        receive_for_model(host, frame);
        break;
    case FRAME(PLAN):
        if (!host->engine->plan) {
            refuse(host, frame->id, berth_v1_ERROR_CODE_UNSUPPORTED, "has no dry run");
            break;
        }
        __attribute__((fallthrough));
    case FRAME(INSPECT):
    case FRAME(LOAD):
        start_job(host, frame, NULL);
        break;
    default:
        refuse(host, frame->id, berth_v1_ERROR_CODE_UNSUPPORTED, "got a frame of an unknown type");
    }
}

Host *host_open(uv_loop_t *loop, Plugin *plugin, FrameHandler output, void *owner)
{
    Host *host = BERTH_NEW(Host);
    *host = (Host){
        .loop = loop,
        .plugin = plugin_hold(plugin),
        .engine = plugin_engine(plugin),
        .output = output,
        .owner = owner,
        .mailbox = mailbox_open(loop),
        .tidy = deferred_open(loop, tidy, host),
    };
    return host;
}

void host_close(Host *host, void (*on_closed)(void *owner))
{
    host->on_closed = on_closed;
    deferred_ask(host->tidy);
}

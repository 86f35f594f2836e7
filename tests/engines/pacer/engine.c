/* An engine whose answers can be foretold, and which takes as long over them as real hardware
 * would, with almost no CPU. A model is a script; see pace.h. */
#include "scheduler.h"
#include "script.h"

#include <stdlib.h>

static const char *const KINDS[] = {"generate", NULL};

static void check(const berth_host *host, berth_bytes request, berth_reply *reply)
{
}

static double number_from_environment(const char *name, double otherwise)
{
    const char *text = getenv(name);
    return text ? strtod(text, NULL) : otherwise;
}

static bool read_pace(berth_bytes spec, Pace *pace, berth_reply *reply)
{
    *pace = (Pace){.chunk_tokens = 512,
                   .parallel = 8,
                   .context = 32768,
                   .answer_tokens = 16,
                   .memory_bytes = 1 << 20,
                   .cache_tokens = 65536};
    const ScriptField fields[] = {
        SCRIPT_FIELD(pace, load_ms),
        SCRIPT_FIELD(pace, step_us),
        SCRIPT_FIELD(pace, stream_us),
        SCRIPT_FIELD(pace, prefill_us),
        SCRIPT_FIELD(pace, chunk_tokens),
        SCRIPT_FIELD(pace, parallel),
        SCRIPT_FIELD(pace, context),
        SCRIPT_FIELD(pace, answer_tokens),
        SCRIPT_FIELD(pace, memory_bytes),
        SCRIPT_FIELD(pace, cache_tokens),
        {0},
    };
    if (!script_read(spec, fields, reply)) {
        return false;
    }
    pace->speed = number_from_environment("PACER_SPEED", 1);
    pace->cache_tokens =
        (long)number_from_environment("PACER_CACHE_TOKENS", (double)pace->cache_tokens);
    if (pace->speed > 0 && pace->chunk_tokens > 0 && pace->parallel > 0) {
        return true;
    }
    berth_error error;
    BERTH_FAIL(&error, BAD_MODEL, "PACER_SPEED, chunk_tokens and parallel must be above 0");
    berth_reply_error(reply, &error);
    return false;
}

static void inspect(berth_bytes spec, berth_reply *reply)
{
    Pace pace;
    if (read_pace(spec, &pace, reply)) {
        script_reply_info(reply, KINDS, pace.context);
    }
}

static void plan(berth_bytes spec, berth_reply *reply)
{
    Pace pace;
    if (read_pace(spec, &pace, reply)) {
        script_reply_plan(reply, pace.memory_bytes, pace.parallel);
    }
}

static Scheduler *load(berth_bytes spec, berth_reply *reply)
{
    Pace pace;
    if (!read_pace(spec, &pace, reply)) {
        return NULL;
    }
    upb_Arena *arena = upb_Arena_New();
    const berth_v1_LoadOptions *options =
        berth_v1_ModelSpec_options(BERTH_DECODE(ModelSpec, spec, arena));
    if (options && berth_v1_LoadOptions_context(options)) {
        pace.context = berth_v1_LoadOptions_context(options);
    }
    upb_Arena_Free(arena);
    uv_sleep((unsigned)pace.load_ms);
    script_reply_loaded(reply, pace.context, pace.parallel, pace.cache_tokens);
    return scheduler_start(&pace);
}

static Stream *open_stream(Scheduler *scheduler, berth_bytes request, berth_sink *sink,
                           berth_reply *reply)
{
    Stream *stream = stream_new(&scheduler->pace, request, sink, reply);
    if (stream) {
        stream->model = scheduler;
        scheduler_rouse(scheduler, stream);
    }
    return stream;
}

static void resume(Stream *stream)
{
    scheduler_rouse(stream->model, NULL);
}

static void cancel(Stream *stream)
{
    stream->cancelled = true;
    resume(stream);
}

static const berth_engine ENGINE = {
    BERTH_ENGINE_HEADER,
    .name = "pacer",
    .version = "1",
    .priority = 10,
    .kinds = KINDS,
    .native_formats = (const char *const[]){"pacer", NULL},
    .features = (const char *const[]){"resume", NULL},
    .check = check,
    .inspect = inspect,
    .plan = plan,
    .load = load,
    .unload = scheduler_stop,
    .open = open_stream,
    .resume = resume,
    .cancel = cancel,
    .close = stream_free,
    .report = scheduler_report,
};

BERTH_PLUGIN(ENGINE)

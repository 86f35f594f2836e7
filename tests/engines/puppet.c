/* An engine that does as it is told, for faults and timing that a real one cannot be made to show.
 *
 * A model is a text file of "name number" lines; see Script. "generate" counts: "0 1 2 ", up to
 * max_tokens. "echo" sends back each Input. The build makes variants with other descriptors. */
#include "script.h"

#include <stdlib.h>
#include <sys/param.h>
#include <uv.h>

#ifndef NAME
#define NAME "puppet"
#endif
#ifndef PRIORITY
#define PRIORITY 10
#endif
#ifndef ABI_MAJOR
#define ABI_MAJOR BERTH_ABI_MAJOR
#endif
#ifndef RUNTIMES
#define RUNTIMES NULL
#endif

enum { USUAL_TOKENS = 8 };

static const char *const KINDS[] = {"generate", "echo", NULL};

typedef struct berth_engine_model {
    long load_ms;
    long first_token_ms;
    long token_ms;
    long token_bytes; /* Pads each token's text. */
    long parallel;
    long memory_bytes; /* With this, it has a dry run. */
    long crash_in_inspect;
    long crash_in_load;
    long crash_at_token; /* -1: before the first. */
    long ignores_credit;
    long ignores_cancel;
    long emits_bad_text;
} Script;

struct berth_engine_stream {
    const Script *script;
    berth_sink *sink;
    uint32_t tokens;
    bool echoes; /* Then it has no thread. */
    uv_thread_t thread;
    uv_mutex_t lock;
    uv_cond_t change;
    bool cancelled;
};

static void check(const berth_host *host, berth_bytes request, berth_reply *reply)
{
#if ABI_MAJOR != BERTH_ABI_MAJOR || defined(CRASHES)
    abort();
#elif defined(DECLINES)
    berth_error error;
    BERTH_FAIL(&error, DECLINED, "this machine has no puppet theatre");
    berth_reply_error(reply, &error);
#endif
}

static bool read_script(berth_bytes spec, Script *script, berth_reply *reply)
{
    *script = (Script){.parallel = 4};
    const ScriptField fields[] = {
        SCRIPT_FIELD(script, load_ms),
        SCRIPT_FIELD(script, first_token_ms),
        SCRIPT_FIELD(script, token_ms),
        SCRIPT_FIELD(script, token_bytes),
        SCRIPT_FIELD(script, parallel),
        SCRIPT_FIELD(script, memory_bytes),
        SCRIPT_FIELD(script, crash_in_inspect),
        SCRIPT_FIELD(script, crash_in_load),
        SCRIPT_FIELD(script, crash_at_token),
        SCRIPT_FIELD(script, ignores_credit),
        SCRIPT_FIELD(script, ignores_cancel),
        SCRIPT_FIELD(script, emits_bad_text),
        {0},
    };
    return script_read(spec, fields, reply);
}

static void inspect(berth_bytes spec, berth_reply *reply)
{
    Script script;
    if (!read_script(spec, &script, reply)) {
        return;
    }
    if (script.crash_in_inspect) {
        abort();
    }
    script_reply_info(reply, KINDS, 0);
}

static void plan(berth_bytes spec, berth_reply *reply)
{
    Script script;
    if (!read_script(spec, &script, reply)) {
        return;
    }
    script_reply_plan(reply, script.memory_bytes, script.parallel);
}

static Script *load(berth_bytes spec, berth_reply *reply)
{
    Script *script = BERTH_NEW(Script);
    if (!read_script(spec, script, reply)) {
        free(script);
        return NULL;
    }
    uv_sleep((unsigned)script->load_ms);
    if (script->crash_in_load) {
        abort();
    }
    script_reply_loaded(reply, 0, script->parallel, 0);
    return script;
}

static void unload(Script *script)
{
    free(script);
}

static void end(berth_sink *sink, bool cancelled, uint32_t tokens)
{
    upb_Arena *arena = upb_Arena_New();
    berth_v1_Event *event = berth_v1_Event_new(arena);
    if (cancelled) {
        berth_v1_Error_set_code(berth_v1_Event_mutable_error(event, arena),
                                berth_v1_ERROR_CODE_CANCELLED);
    } else {
        berth_v1_Usage_set_completion_tokens(
            berth_v1_Done_mutable_usage(berth_v1_Event_mutable_done(event, arena), arena), tokens);
    }
    berth_emit(sink, event, arena);
    upb_Arena_Free(arena);
}

/* Waits out the pause, and then for credit. False if cancelled. */
static bool await_turn(berth_engine_stream *stream, long pause_ms)
{
    uint64_t until = uv_hrtime() + (pause_ms * 1000000);
    uv_mutex_lock(&stream->lock);
    for (uint64_t now = 0; !stream->cancelled && (now = uv_hrtime()) < until;) {
        uv_cond_timedwait(&stream->change, &stream->lock, until - now);
    }
    while (!stream->cancelled && !stream->script->ignores_credit &&
           !stream->sink->has_credit(stream->sink)) {
        uv_cond_wait(&stream->change, &stream->lock);
    }
    bool goes_on = !stream->cancelled || stream->script->ignores_cancel;
    uv_mutex_unlock(&stream->lock);
    return goes_on;
}

static void count(void *argument)
{
    berth_engine_stream *stream = argument;
    const Script *script = stream->script;
    uint32_t done = 0;
    for (; done < stream->tokens &&
           await_turn(stream, done ? script->token_ms : script->first_token_ms);
         done++) {
        if (script->crash_at_token && done == MAX(script->crash_at_token, 0)) {
            abort();
        }
        upb_Arena *arena = upb_Arena_New();
        berth_v1_Event *event = berth_v1_Event_new(arena);
        berth_v1_Delta *delta = berth_v1_Event_mutable_delta(event, arena);
        berth_v1_Delta_set_token(delta, (int32_t)done);
        berth_v1_Delta_set_text(delta,
                                berth_text_format(arena, "%*u%s", (int)script->token_bytes, done,
                                                  script->emits_bad_text ? "\xFF" : " "));
        berth_v1_Delta_set_finish_reason(
            delta, done + 1 == stream->tokens ? berth_v1_FINISH_REASON_LENGTH : 0);
        berth_emit(stream->sink, event, arena);
        upb_Arena_Free(arena);
    }
    end(stream->sink, done < stream->tokens, done);
}

static berth_engine_stream *open_stream(Script *script, berth_bytes bytes, berth_sink *sink,
                                        berth_reply *reply)
{
    upb_Arena *arena = upb_Arena_New();
    const berth_v1_Request *request = BERTH_DECODE(Request, bytes, arena);
    berth_engine_stream *stream = request ? BERTH_NEW(berth_engine_stream) : NULL;
    if (stream) {
        const berth_v1_Generate *generate = berth_v1_Request_generate(request);
        uint32_t tokens = generate ? berth_v1_Generate_max_tokens(generate) : 0;
        *stream = (berth_engine_stream){.script = script,
                                        .sink = sink,
                                        .tokens = tokens ? tokens : USUAL_TOKENS,
                                        .echoes = !generate};
        uv_mutex_init(&stream->lock);
        uv_cond_init(&stream->change);
    } else {
        berth_error error;
        BERTH_FAIL(&error, INVALID_REQUEST, "the request is malformed");
        berth_reply_error(reply, &error);
    }
    if (stream && !stream->echoes) {
        berth_v1_Event *event = berth_v1_Event_new(arena);
        berth_v1_Event_mutable_started(event, arena);
        berth_emit(sink, event, arena);
        uv_thread_create(&stream->thread, count, stream);
    }
    upb_Arena_Free(arena);
    return stream;
}

static void send_input(berth_engine_stream *stream, berth_bytes bytes)
{
    upb_Arena *arena = upb_Arena_New();
    const berth_v1_Input *input = BERTH_DECODE(Input, bytes, arena);
    if (stream->echoes && berth_v1_Input_payload(input).size) {
        berth_v1_Event *event = berth_v1_Event_new(arena);
        berth_v1_Event_set_payload(event, berth_v1_Input_payload(input));
        berth_emit(stream->sink, event, arena);
    }
    if (stream->echoes && berth_v1_Input_last(input)) {
        end(stream->sink, false, 0);
    }
    upb_Arena_Free(arena);
}

static void rouse(berth_engine_stream *stream, bool cancel)
{
    uv_mutex_lock(&stream->lock);
    stream->cancelled |= cancel;
    uv_cond_signal(&stream->change);
    uv_mutex_unlock(&stream->lock);
}

static void resume(berth_engine_stream *stream)
{
    rouse(stream, false);
}

static void cancel(berth_engine_stream *stream)
{
    rouse(stream, true);
    if (stream->echoes) {
        end(stream->sink, true, 0);
    }
}

static void close_stream(berth_engine_stream *stream)
{
    if (!stream->echoes) {
        uv_thread_join(&stream->thread);
    }
    uv_cond_destroy(&stream->change);
    uv_mutex_destroy(&stream->lock);
    free(stream);
}

static void limit_threads(Script *script, uint32_t threads)
{
    fprintf(stderr, "puppet: at most %u threads\n", threads);
}

static const berth_engine ENGINE = {
    .abi_major = ABI_MAJOR,
    .size = sizeof ENGINE,
    .name = NAME,
    .version = "1",
    .priority = PRIORITY,
    .kinds = KINDS,
    .runtimes = (const char *const[]){RUNTIMES, NULL},
    .native_formats = (const char *const[]){"puppet", NULL},
    .readable_formats = (const char *const[]){"gguf", NULL},
    .check = check,
    .inspect = inspect,
    .plan = plan,
    .load = load,
    .unload = unload,
    .open = open_stream,
    .send = send_input,
    .resume = resume,
    .cancel = cancel,
    .close = close_stream,
    .limit_threads = limit_threads,
};

BERTH_PLUGIN(ENGINE)

#include "stream.h"

#include <stdlib.h>
#include <sys/param.h>
#include <uv.h>

enum { LETTERS = 26, VOCABULARY = LETTERS * LETTERS * LETTERS };

size_t count_tokens(size_t bytes)
{
    return (bytes + TOKEN_BYTES - 1) / TOKEN_BYTES;
}

/* FNV-1a. */
static uint64_t hash_text(const berth_buffer *text)
{
    uint64_t hash = 0xCBF29CE484222325;
    for (size_t i = 0; i < text->size; i++) {
        hash = (hash ^ (uint8_t)text->data[i]) * 0x100000001B3;
    }
    return hash;
}

/* SplitMix64, begun at hash ^ seed. */
static int32_t next_token(const Stream *stream)
{
    uint64_t x = (stream->hash ^ stream->seed) + ((stream->answered + 1) * 0x9E3779B97F4A7C15);
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    return (int32_t)((x ^ (x >> 31)) % VOCABULARY);
}

static void spell(berth_buffer *text, int32_t token)
{
    berth_buffer_format(text, " %c%c%c", 'a' + (token / LETTERS / LETTERS),
                        'a' + (token / LETTERS % LETTERS), 'a' + (token % LETTERS));
}

static bool spell_all(berth_buffer *text, const int32_t *tokens, size_t count, berth_error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (tokens[i] < 0 || tokens[i] >= VOCABULARY) {
            return BERTH_FAIL(error, INVALID_REQUEST, "%d is not a token", tokens[i]);
        }
        spell(text, tokens[i]);
    }
    return true;
}

static void add_view(berth_buffer *buffer, upb_StringView text)
{
    berth_buffer_add(buffer, text.data, text.size);
}

static bool render(berth_buffer *text, const berth_v1_Generate *generate, berth_error *error)
{
    if (berth_count_choices(generate) > 1) {
        return BERTH_FAIL(error, UNSUPPORTED, "the pacer gives one answer to one prompt");
    }
    size_t count = 0;
    const berth_v1_Prompt *const *prompts = berth_v1_Generate_prompts(generate, &count);
    if (count) {
        const int32_t *tokens = berth_v1_Prompt_tokens(prompts[0], &count);
        add_view(text, count ? berth_text("") : berth_v1_Prompt_text(prompts[0]));
        return spell_all(text, tokens, count, error) &&
               (text->size || BERTH_FAIL(error, INVALID_REQUEST, "the prompt is empty"));
    }
    const berth_v1_Message *const *messages = berth_v1_Generate_messages(generate, &count);
    for (size_t i = 0; i < count; i++) {
        add_view(text, berth_v1_Message_role(messages[i]));
        berth_buffer_add_text(text, ":");
        add_view(text, berth_v1_Message_text(messages[i]));
        berth_buffer_add_text(text, "\n");
    }
    berth_buffer_add_text(text, "assistant:");
    return true;
}

static void set_limit(Stream *stream, const Pace *pace, const berth_v1_Request *request)
{
    const berth_v1_Generate *generate = berth_v1_Request_generate(request);
    bool has_most = berth_v1_Generate_has_max_tokens(generate);
    size_t wanted = has_most ? berth_v1_Generate_max_tokens(generate) : (size_t)pace->answer_tokens;
    size_t context = pace->context;
    size_t prompt = count_tokens(stream->prompt_bytes);
    size_t room = context - MIN(prompt, context);
    stream->limit = MIN(wanted, room);
    stream->reason =
        has_most || wanted > room ? berth_v1_FINISH_REASON_LENGTH : berth_v1_FINISH_REASON_STOP;
    if (!room) {
        stream->needed_context = prompt + 1;
    } else if (wanted > room && berth_v1_Request_context_can_grow(request)) {
        /* It stops a token short, so that there is still one to end on if no larger load fits. */
        stream->needed_context = context + 1;
        stream->limit--;
        stream->reason = berth_v1_FINISH_REASON_UNSPECIFIED;
    }
}

static bool resume(Stream *stream, const berth_v1_Resume *from, berth_error *error)
{
    size_t count = 0;
    const berth_v1_ResumedChoice *const *choices = berth_v1_Resume_choices(from, &count);
    if (berth_v1_Resume_prompt_hash(from) != stream->hash || count != 1) {
        return BERTH_FAIL(error, INVALID_REQUEST,
                          "cannot resume: the prompt is not the one that the answer began from");
    }
    const int32_t *tokens = berth_v1_ResumedChoice_tokens(choices[0], &stream->answered);
    if (stream->answered > stream->limit && !stream->needed_context) {
        return BERTH_FAIL(error, INVALID_REQUEST, "'resume' has tokens beyond the end of choice 0");
    }
    return spell_all(&stream->text, tokens, stream->answered, error);
}

static uint64_t choose_seed(const berth_v1_Sampling *sampling)
{
    if (sampling && berth_v1_Sampling_has_seed(sampling)) {
        return berth_v1_Sampling_seed(sampling);
    }
    uint32_t seed = 0;
    uv_random(NULL, NULL, &seed, sizeof seed, 0, NULL);
    return seed;
}

static bool prepare(Stream *stream, const Pace *pace, const berth_v1_Request *request,
                    berth_error *error)
{
    const berth_v1_Generate *generate = request ? berth_v1_Request_generate(request) : NULL;
    if (!generate) {
        return BERTH_FAIL(error, INVALID_REQUEST, "the request is malformed");
    }
    if (!render(&stream->text, generate, error)) {
        return false;
    }
    add_view(&stream->scope, berth_v1_Request_cache_scope(request));
    add_view(&stream->label, berth_v1_Request_cache_label(request));
    stream->prompt_bytes = stream->text.size;
    stream->hash = hash_text(&stream->text);
    stream->seed = choose_seed(berth_v1_Generate_sampling(generate));
    set_limit(stream, pace, request);
    const berth_v1_Resume *from = berth_v1_Generate_resume(generate);
    return !from || resume(stream, from, error);
}

Stream *stream_new(const Pace *pace, berth_bytes request, berth_sink *sink, berth_reply *reply)
{
    upb_Arena *arena = upb_Arena_New();
    Stream *stream = BERTH_NEW(Stream);
    stream->sink = sink;
    berth_error error;
    if (!prepare(stream, pace, BERTH_DECODE(Request, request, arena), &error)) {
        berth_reply_error(reply, &error);
        stream_free(stream);
        stream = NULL;
    } else if (count_tokens(stream->prompt_bytes) < (size_t)pace->context) {
        berth_v1_Event *event = berth_v1_Event_new(arena);
        berth_v1_Started *started = berth_v1_Event_mutable_started(event, arena);
        berth_v1_Started_set_seed(started, stream->seed);
        berth_v1_Started_set_prompt_hash(started, stream->hash);
        berth_emit(sink, event, arena);
    }
    upb_Arena_Free(arena);
    return stream;
}

void stream_free(Stream *stream)
{
    berth_buffer_free(&stream->scope);
    berth_buffer_free(&stream->label);
    berth_buffer_free(&stream->text);
    free(stream);
}

void stream_emit_token(Stream *stream)
{
    int32_t token = next_token(stream);
    size_t at = stream->text.size;
    spell(&stream->text, token);
    stream->answered++;

    upb_Arena *arena = upb_Arena_New();
    berth_v1_Event *event = berth_v1_Event_new(arena);
    berth_v1_Delta *delta = berth_v1_Event_mutable_delta(event, arena);
    berth_v1_Delta_set_token(delta, token);
    berth_v1_Delta_set_text(delta, (upb_StringView){stream->text.data + at, TOKEN_BYTES});
    berth_v1_Delta_set_finish_reason(delta, stream->answered == stream->limit ? stream->reason : 0);
    berth_emit(stream->sink, event, arena);
    upb_Arena_Free(arena);
}

bool stream_is_over(const Stream *stream)
{
    return stream->cancelled || stream->answered >= stream->limit;
}

void stream_end(Stream *stream)
{
    upb_Arena *arena = upb_Arena_New();
    berth_v1_Event *event = berth_v1_Event_new(arena);
    berth_error error;
    if (stream->answered < stream->limit) {
        BERTH_FAIL(&error, CANCELLED, "the request was cancelled");
        berth_v1_Event_set_error(event, berth_error_to_message(&error, arena));
    } else if (stream->needed_context) {
        BERTH_FAIL(&error, CONTEXT_LENGTH_EXCEEDED, "The context is too short.");
        berth_v1_Error *failure = berth_error_to_message(&error, arena);
        berth_v1_Error_set_needed_context(failure, (uint32_t)stream->needed_context);
        berth_v1_Event_set_error(event, failure);
    } else {
        berth_v1_Usage *usage =
            berth_v1_Done_mutable_usage(berth_v1_Event_mutable_done(event, arena), arena);
        size_t prompt = count_tokens(stream->prompt_bytes);
        berth_v1_Usage_set_prompt_tokens(usage, (uint32_t)prompt);
        berth_v1_Usage_set_cached_tokens(usage, (uint32_t)MIN(stream->cached, prompt));
        berth_v1_Usage_set_completion_tokens(usage, (uint32_t)stream->answered);
    }
    berth_emit(stream->sink, event, arena);
    upb_Arena_Free(arena);
}

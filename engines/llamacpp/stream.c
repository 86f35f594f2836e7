#include "stream.h"

#include <stdlib.h>
#include <sys/param.h>
#include <uv.h>

void stream_fail(Stream *stream, const berth_error *why)
{
    stream->failure = berth_error_to_message(why, stream->arena);
}

static bool refuse_length(Stream *stream, const char *about, size_t tokens, size_t needed,
                          uint32_t context)
{
    berth_error error;
    BERTH_FAIL(&error, CONTEXT_LENGTH_EXCEEDED,
               "This model's maximum context length is %u tokens, but the prompt has %s%zu tokens "
               "and the answer needs room too. Shorten the prompt.",
               context, about, tokens);
    stream_fail(stream, &error);
    berth_v1_Error_set_needed_context(stream->failure, (uint32_t)MIN(needed, INT32_MAX));
    return false;
}

/* FNV-1a. It guards against a changed template, not against an enemy. */
static uint64_t hash_bytes(uint64_t hash, const berth_buffer *bytes)
{
    for (size_t i = 0; i < bytes->size; i++) {
        hash = (hash ^ (uint8_t)bytes->data[i]) * 0x100000001B3;
    }
    return hash;
}

typedef struct {
    Stream *stream;
    const Prompter *prompter;
    const Lexicon *lexicon;
    uint32_t context;
    berth_v1_Generate *generate;
    berth_v1_Sampling *sampling;
    uint64_t hash;
    berth_error error;
} Preparation;

static void add_choices(Preparation *work, const Tokens *prompt, size_t most_new)
{
    Stream *stream = work->stream;
    for (size_t i = 0; i < MAX(berth_v1_Generate_choices(work->generate), 1); i++) {
        Choice *choice = &stream->choices[stream->choice_count];
        *choice = (Choice){
            .stream = stream,
            .index = (uint32_t)stream->choice_count++,
            .prompt_size = tokens_count(prompt),
            .limit = MIN(work->context, tokens_count(prompt) + most_new),
            .may_outgrow = berth_v1_Request_context_can_grow(stream->request) &&
                           tokens_count(prompt) + most_new > work->context,
            .counts_cached = i == 0,
        };
        tokens_add(&choice->tokens, tokens_data(prompt), tokens_count(prompt));
        choice->filter.stops = berth_v1_Generate_stop(work->generate, &choice->filter.stop_count);
        sampler_open(&choice->sampler, work->lexicon, work->sampling, choice->index,
                     berth_v1_Generate_ignore_eos(work->generate));
        stream->unfinished++;
    }
}

static bool add_prompt(Preparation *work, size_t index)
{
    Stream *stream = work->stream;
    size_t most_new = berth_v1_Generate_has_max_tokens(work->generate)
                          ? berth_v1_Generate_max_tokens(work->generate)
                          : work->context;
    Tokens prompt = {0};
    bool ok = prompter_tokenize(work->prompter, work->generate, index, stream->arena, &prompt,
                                &work->error);
    size_t size = tokens_count(&prompt);
    ok = ok && (size || BERTH_FAIL(&work->error, INVALID_REQUEST, "the prompt is empty"));
    ok = ok && (size < work->context || refuse_length(stream, "", size, size + 1, work->context));
    if (ok) {
        add_choices(work, &prompt, most_new);
        work->hash = hash_bytes(work->hash, &prompt);
        berth_v1_Usage_set_prompt_tokens(
            stream->usage, berth_v1_Usage_prompt_tokens(stream->usage) + (uint32_t)size);
    }
    berth_buffer_free(&prompt);
    return ok;
}

static bool resume_choice(Preparation *work, Choice *choice, const berth_v1_ResumedChoice *before)
{
    size_t count = 0;
    const int32_t *tokens = berth_v1_ResumedChoice_tokens(before, &count);
    if (!prompter_check_tokens(work->prompter, tokens, count, "resume", &work->error)) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        if (choice->finished) {
            return BERTH_FAIL(&work->error, INVALID_REQUEST,
                              "'resume' has tokens beyond the end of choice %u", choice->index);
        }
        choice_replay(choice, work->prompter->vocab, tokens[i]);
    }
    return true;
}

static bool resume(Preparation *work, const berth_v1_Resume *from)
{
    size_t count = 0;
    const berth_v1_ResumedChoice *const *choices = berth_v1_Resume_choices(from, &count);
    if (berth_v1_Resume_prompt_hash(from) != work->hash || count != work->stream->choice_count) {
        return BERTH_FAIL(&work->error, INVALID_REQUEST,
                          "cannot resume: the prompt is not the one that the answer began from");
    }
    for (size_t i = 0; i < count; i++) {
        if (!resume_choice(work, &work->stream->choices[i], choices[i])) {
            return false;
        }
    }
    return true;
}

static bool prepare(Preparation *work)
{
    size_t count = 0;
    const berth_v1_LogitBias *const *biases = berth_v1_Sampling_logit_bias(work->sampling, &count);
    for (size_t i = 0; i < count; i++) {
        int32_t token = berth_v1_LogitBias_token(biases[i]);
        if (!prompter_check_tokens(work->prompter, &token, 1, "logit_bias", &work->error)) {
            return false;
        }
    }
    size_t vast = prompter_estimate_vast(work->prompter, work->generate);
    if (vast) {
        return refuse_length(work->stream, "about ", vast, INT32_MAX, work->context);
    }
    berth_v1_Generate_prompts(work->generate, &count);
    count = MAX(count, 1);
    work->stream->choices = berth_alloc(berth_count_choices(work->generate), sizeof(Choice));
    for (size_t i = 0; i < count; i++) {
        if (!add_prompt(work, i)) {
            return false;
        }
    }
    const berth_v1_Resume *from = berth_v1_Generate_resume(work->generate);
    return !from || resume(work, from);
}

void stream_prepare(Stream *stream, const Prompter *prompter, const Lexicon *lexicon,
                    uint32_t context)
{
    Preparation work = {stream, prompter, lexicon, context, .hash = 0xCBF29CE484222325};
    work.generate = berth_v1_Request_mutable_generate(stream->request, stream->arena);
    work.sampling = berth_v1_Generate_mutable_sampling(work.generate, stream->arena);
    stream->is_repeatable = berth_v1_Sampling_has_seed(work.sampling) ||
                            (berth_v1_Sampling_has_temperature(work.sampling) &&
                             berth_v1_Sampling_temperature(work.sampling) == 0);
    if (!berth_v1_Sampling_has_seed(work.sampling)) {
        uint32_t seed = 0;
        uv_random(NULL, NULL, &seed, sizeof seed, 0, NULL);
        berth_v1_Sampling_set_seed(work.sampling, seed);
    }
    if (prepare(&work)) {
        berth_v1_Event *event = berth_v1_Event_new(stream->arena);
        berth_v1_Started *started = berth_v1_Event_mutable_started(event, stream->arena);
        berth_v1_Started_set_seed(started, berth_v1_Sampling_seed(work.sampling));
        berth_v1_Started_set_prompt_hash(started, work.hash);
        berth_emit(stream->sink, event, stream->arena);
    } else if (!stream->failure) {
        stream_fail(stream, &work.error);
    }
}

bool stream_is_over(const Stream *stream)
{
    return stream->failure || stream->cancelled || !stream->unfinished;
}

void stream_end(Stream *stream)
{
    /* Not the stream's arena, which the host may free while the event is still being sent. */
    upb_Arena *arena = upb_Arena_New();
    berth_v1_Event *event = berth_v1_Event_new(arena);
    if (stream->failure) {
        berth_v1_Event_set_error(event, stream->failure);
    } else if (stream->unfinished || !stream->choice_count) {
        berth_error error;
        BERTH_FAIL(&error, CANCELLED, "the request was cancelled");
        berth_v1_Event_set_error(event, berth_error_to_message(&error, arena));
    } else {
        berth_v1_Done_set_usage(berth_v1_Event_mutable_done(event, arena), stream->usage);
    }
    berth_emit(stream->sink, event, arena);
    upb_Arena_Free(arena);
}

void stream_free(Stream *stream)
{
    for (size_t i = 0; i < stream->choice_count; i++) {
        berth_buffer_free(&stream->choices[i].tokens);
        sampler_close(&stream->choices[i].sampler);
        text_filter_free(&stream->choices[i].filter);
    }
    free(stream->choices);
    upb_Arena_Free(stream->arena);
    free(stream);
}

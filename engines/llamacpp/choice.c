#include "stream.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ALTERNATIVES = 20 };

static upb_StringView piece_of(const struct llama_vocab *vocab, llama_token token,
                               bool even_control, upb_Arena *arena)
{
    for (int32_t room = 32;;) {
        char *piece = upb_Arena_Malloc(arena, room);
        int32_t size = llama_token_to_piece(vocab, token, piece, room, 0, even_control);
        if (size >= 0) {
            return (upb_StringView){piece, size};
        }
        room = -size;
    }
}

/* The one path for picked and replayed tokens, which is why a resumed text has no seam. */
static berth_v1_FinishReason accept(Choice *choice, const struct llama_vocab *vocab,
                                    llama_token token, berth_buffer *text, upb_Arena *arena)
{
    Stream *stream = choice->stream;
    tokens_add(&choice->tokens, &token, 1);
    guesser_observe(&choice->guesser, &choice->tokens);
    sampler_accept(&choice->sampler, token);
    berth_v1_Usage_set_completion_tokens(stream->usage,
                                         berth_v1_Usage_completion_tokens(stream->usage) + 1);
    berth_v1_FinishReason reason = berth_v1_FINISH_REASON_UNSPECIFIED;
    if (llama_vocab_is_eog(vocab, token) ||
        text_filter_push(&choice->filter, piece_of(vocab, token, false, arena), text)) {
        reason = berth_v1_FINISH_REASON_STOP;
    } else if (tokens_count(&choice->tokens) >= choice->limit) {
        reason = berth_v1_FINISH_REASON_LENGTH;
    }
    if (reason) {
        text_filter_flush(&choice->filter, text);
        choice->finished = true;
        stream->unfinished--;
    }
    return reason;
}

void choice_replay(Choice *choice, const struct llama_vocab *vocab, llama_token token)
{
    upb_Arena *arena = upb_Arena_New();
    berth_buffer sent_before = {0};
    accept(choice, vocab, token, &sent_before, arena);
    berth_buffer_free(&sent_before);
    upb_Arena_Free(arena);
}

static void add_logprobs(berth_v1_Delta *delta, const struct llama_vocab *vocab,
                         const float *logits, size_t size, size_t alternatives, upb_Arena *arena)
{
    llama_token_data best[MOST_ALTERNATIVES + 1];
    size_t count = logits_top(
        logits, size, alternatives < MOST_ALTERNATIVES ? alternatives : MOST_ALTERNATIVES, best);
    llama_token picked = berth_v1_Delta_token(delta);
    best[count] = (llama_token_data){.id = picked, .logit = logits[picked]};
    float normalizer = logits_normalizer(logits, size);
    for (size_t i = 0; i <= count; i++) {
        berth_v1_Logprob *out = i < count ? berth_v1_Delta_add_top_logprobs(delta, arena)
                                          : berth_v1_Delta_mutable_logprob(delta, arena);
        berth_v1_Logprob_set_piece(out, piece_of(vocab, best[i].id, true, arena));
        berth_v1_Logprob_set_logprob(out, fmaxf(best[i].logit - normalizer, -9999));
    }
}

void choice_advance(Choice *choice, const struct llama_vocab *vocab, const Lexicon *lexicon,
                    float *logits)
{
    /* Before the last token, so that there is still one to end on if no larger load fits. */
    if (choice->may_outgrow && tokens_count(&choice->tokens) + 1 >= choice->limit) {
        berth_error error;
        BERTH_FAIL(&error, CONTEXT_LENGTH_EXCEEDED, "The answer has filled the context.");
        stream_fail(choice->stream, &error);
        berth_v1_Error_set_needed_context(choice->stream->failure, (uint32_t)choice->limit + 1);
        return;
    }
    const berth_v1_Generate *generate = berth_v1_Request_generate(choice->stream->request);
    float *untouched = NULL;
    if (berth_v1_Generate_has_top_logprobs(generate)) {
        untouched = berth_realloc(NULL, lexicon->size, sizeof *logits);
        memcpy(untouched, logits, lexicon->size * sizeof *logits);
    }
    llama_token token = sampler_pick(&choice->sampler, lexicon, logits,
                                     tokens_count(&choice->tokens) - choice->prompt_size);
    if (token == LLAMA_TOKEN_NULL) {
        berth_error error;
        BERTH_FAIL(&error, BAD_MODEL,
                   "the model computed values that are not numbers; "
                   "its file may be damaged");
        stream_fail(choice->stream, &error);
        free(untouched);
        return;
    }

    char space[2048];
    upb_Arena *arena = upb_Arena_Init(space, sizeof space, &upb_alloc_global);
    berth_v1_Event *event = berth_v1_Event_new(arena);
    berth_v1_Delta *delta = berth_v1_Event_mutable_delta(event, arena);
    berth_buffer text = {0};
    berth_v1_Delta_set_choice(delta, choice->index);
    berth_v1_Delta_set_token(delta, token);
    berth_v1_Delta_set_finish_reason(delta, accept(choice, vocab, token, &text, arena));
    berth_v1_Delta_set_text(delta, (upb_StringView){text.data, text.size});
    if (untouched && !llama_vocab_is_eog(vocab, token)) {
        add_logprobs(delta, vocab, untouched, lexicon->size,
                     berth_v1_Generate_top_logprobs(generate), arena);
    }
    berth_emit(choice->stream->sink, event, arena);
    berth_buffer_free(&text);
    free(untouched);
    upb_Arena_Free(arena);
}

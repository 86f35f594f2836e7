#include "prompter.h"

#include <stdlib.h>
#include <sys/param.h>

/* Text rarely has more bytes to a token than this. */
enum { ROOMY_TOKEN_BYTES = 8, SAMPLE_BYTES = 16384 };

bool prompter_open(Prompter *prompter, const struct llama_model *model, upb_StringView source,
                   berth_error *error)
{
    prompter->vocab = llama_model_get_vocab(model);
    prompter->trained_context = llama_model_n_ctx_train(model);
    control_text_open(&prompter->control, prompter->vocab);
    if (source.size) {
        prompter->chat_template = chat_template_open(model, source, error);
        return prompter->chat_template != NULL;
    }
    /* llama.cpp would fall back on ChatML, which such a model has never seen. */
    if (llama_model_chat_template(model, NULL)) {
        prompter->chat_template = chat_template_open(model, source, &prompter->no_template);
    } else {
        BERTH_FAIL(&prompter->no_template, UNSUPPORTED,
                   "the model has no chat template; give it one with 'template' in config.yaml, or "
                   "send a plain prompt to /v1/completions");
    }
    return true;
}

void prompter_close(Prompter *prompter)
{
    chat_template_close(prompter->chat_template);
    control_text_close(&prompter->control);
}

static size_t estimate_texts(const Prompter *prompter, const upb_StringView *texts, size_t count)
{
    size_t limit = prompter->trained_context;
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        total += texts[i].size;
    }
    size_t read = 0;
    Tokens tokens = {0};
    for (size_t i = 0; i < count && total > ROOMY_TOKEN_BYTES * limit; i++) {
        for (size_t at = 0; at < texts[i].size && tokens_count(&tokens) <= 2 * limit;) {
            upb_StringView sample = {texts[i].data + at, MIN(SAMPLE_BYTES, texts[i].size - at)};
            berth_error ignored;
            shim_tokenize(prompter->vocab, sample, false, &tokens, &ignored);
            at += sample.size;
            read += sample.size;
        }
    }
    size_t seen = tokens_count(&tokens);
    berth_buffer_free(&tokens);
    return seen > 2 * limit ? (size_t)((double)seen * (double)total / (double)read) : 0;
}

size_t prompter_estimate_vast(const Prompter *prompter, const berth_v1_Generate *generate)
{
    size_t count = 0;
    const berth_v1_Prompt *const *prompts = berth_v1_Generate_prompts(generate, &count);
    size_t estimate = 0;
    for (size_t i = 0; i < count && !estimate; i++) {
        upb_StringView text = berth_v1_Prompt_text(prompts[i]);
        estimate = estimate_texts(prompter, &text, 1);
    }
    const berth_v1_Message *const *messages = berth_v1_Generate_messages(generate, &count);
    /* A template puts at least two tokens around each message. */
    if (estimate || 2 * count > prompter->trained_context) {
        return estimate ? estimate : 2 * count;
    }
    upb_StringView *texts = berth_alloc(count, sizeof *texts);
    for (size_t i = 0; i < count; i++) {
        texts[i] = berth_v1_Message_text(messages[i]);
    }
    estimate = estimate_texts(prompter, texts, count);
    free(texts);
    return estimate;
}

bool prompter_check_tokens(const Prompter *prompter, const int32_t *tokens, size_t count,
                           const char *field, berth_error *error)
{
    int32_t size = llama_vocab_n_tokens(prompter->vocab);
    for (size_t i = 0; i < count; i++) {
        if (tokens[i] < 0 || tokens[i] >= size) {
            return BERTH_FAIL(error, INVALID_REQUEST,
                              "'%s' has the token %d, but this model's tokens are 0 to %d", field,
                              tokens[i], size - 1);
        }
    }
    return true;
}

static bool tokenize_conversation(const Prompter *prompter, berth_v1_Generate *generate,
                                  upb_Arena *arena, Tokens *out, berth_error *error)
{
    if (!prompter->chat_template) {
        *error = prompter->no_template;
        return false;
    }
    size_t count = 0;
    berth_v1_Message **messages = berth_v1_Generate_mutable_messages(generate, &count);
    for (size_t i = 0; i < count; i++) {
        const ControlText *control = &prompter->control;
        berth_v1_Message_set_text(
            messages[i], control_text_mark(control, berth_v1_Message_text(messages[i]), arena));
        berth_v1_Message_set_role(
            messages[i], control_text_mark(control, berth_v1_Message_role(messages[i]), arena));
    }
    berth_buffer text = {0};
    bool ok = chat_template_render(prompter->chat_template, generate, &text, error) &&
              control_text_tokenize(&prompter->control, (upb_StringView){text.data, text.size}, out,
                                    error);
    berth_buffer_free(&text);
    return ok;
}

bool prompter_tokenize(const Prompter *prompter, berth_v1_Generate *generate, size_t index,
                       upb_Arena *arena, Tokens *out, berth_error *error)
{
    size_t count = 0;
    const berth_v1_Prompt *const *prompts = berth_v1_Generate_prompts(generate, &count);
    if (!count) {
        return tokenize_conversation(prompter, generate, arena, out, error);
    }
    const int32_t *tokens = berth_v1_Prompt_tokens(prompts[index], &count);
    if (count) {
        tokens_add(out, tokens, count);
        return prompter_check_tokens(prompter, tokens, count, "prompt", error);
    }
    /* Whoever writes a plain prompt writes its control tokens too. */
    return shim_tokenize(prompter->vocab, berth_v1_Prompt_text(prompts[index]), true, out, error);
}

#include "shim.h"

#include <chat.h>
#include <llama-ext.h>
#include <log.h>

struct ChatTemplate {
    common_chat_templates_ptr templates;
};

static std::string to_string(upb_StringView text)
{
    return {text.data ? text.data : "", text.size};
}

/* Jinja's errors quote the template over several lines, and end with the cause. */
static const char *last_line(const std::exception &problem)
{
    std::string_view text = problem.what();
    size_t end = text.find_last_not_of('\n');
    size_t newline = text.rfind('\n', end);
    return newline == std::string_view::npos ? problem.what() : problem.what() + newline + 1;
}

void shim_mute_log(void)
{
    common_log_set_verbosity_thold(-1);
}

ChatTemplate *chat_template_open(const llama_model *model, upb_StringView source,
                                 berth_error *error)
{
    try {
        return new ChatTemplate{common_chat_templates_init(model, to_string(source))};
    } catch (const std::exception &) {
        BERTH_FAIL(error, INVALID_SETTING, "%s chat template is not valid Jinja%s",
                   source.size ? "the configured" : "the model's",
                   source.size ? "" : "; give it another with 'template' in config.yaml");
        return nullptr;
    }
}

void chat_template_close(ChatTemplate *chat_template)
{
    delete chat_template;
}

static common_chat_templates_inputs to_inputs(const berth_v1_Generate *generate)
{
    common_chat_templates_inputs inputs;
    /* Otherwise each call derives a tool-call parser from the template, which nothing here uses. */
    inputs.force_pure_content = true;
    size_t count = 0;
    const berth_v1_Message *const *messages = berth_v1_Generate_messages(generate, &count);
    inputs.messages.resize(count);
    for (size_t i = 0; i < count; i++) {
        inputs.messages[i].role = to_string(berth_v1_Message_role(messages[i]));
        inputs.messages[i].content = to_string(berth_v1_Message_text(messages[i]));
    }
    const berth_v1_TemplateArgument *const *arguments =
        berth_v1_Generate_template_arguments(generate, &count);
    for (size_t i = 0; i < count; i++) {
        inputs.chat_template_kwargs[to_string(berth_v1_TemplateArgument_name(arguments[i]))] =
            to_string(berth_v1_TemplateArgument_json(arguments[i]));
    }
    return inputs;
}

bool chat_template_render(const ChatTemplate *chat_template, const berth_v1_Generate *generate,
                          berth_buffer *out, berth_error *error)
{
    try {
        std::string prompt =
            common_chat_templates_apply(chat_template->templates.get(), to_inputs(generate)).prompt;
        berth_buffer_add(out, prompt.data(), prompt.size());
        return true;
    } catch (const std::exception &problem) {
        return BERTH_FAIL(error, INVALID_REQUEST, "the chat template refused the messages: %s",
                          last_line(problem));
    }
}

bool shim_tokenize(const llama_vocab *vocab, upb_StringView text, bool is_start, berth_buffer *out,
                   berth_error *error)
{
    try {
        llama_tokens tokens = common_tokenize(vocab, to_string(text), is_start, true);
        berth_buffer_add(out, tokens.data(), tokens.size() * sizeof(llama_token));
        return true;
    } catch (const std::exception &problem) {
        return BERTH_FAIL(error, INVALID_REQUEST, "the model's tokenizer failed on the prompt: %s",
                          problem.what());
    }
}

void shim_visit_buffers(const llama_context *context, BufferVisitor visit, void *owner)
{
    for (const auto &[type, sizes] : llama_get_memory_breakdown(context)) {
        visit(owner, type, sizes.model, sizes.context, sizes.compute);
    }
}

ggml_cgraph *shim_graph(llama_context *context, uint32_t tokens)
{
    try {
        return llama_graph_reserve(context, tokens, 1, 1);
    } catch (const std::exception &) {
        return nullptr;
    }
}

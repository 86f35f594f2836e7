/* The parts of llama.cpp that exist only as C++, or that throw. No exception leaves these. */
#pragma once

#include <berth/codec.h>
#include <llama.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The template code has a log of its own, which would print prompts. */
void shim_mute_log(void);

typedef struct ChatTemplate ChatTemplate;

/* An empty `source` means the model's own. */
ChatTemplate *chat_template_open(const struct llama_model *model, upb_StringView source,
                                 berth_error *error);
void chat_template_close(ChatTemplate *chat_template);

/* Appends the conversation, and the start of the assistant's turn. */
bool chat_template_render(const ChatTemplate *chat_template, const berth_v1_Generate *generate,
                          berth_buffer *out, berth_error *error);

/* Appends llama_tokens to `out`. With `is_start`, also those that the model wants around a text. */
bool shim_tokenize(const struct llama_vocab *vocab, upb_StringView text, bool is_start,
                   berth_buffer *out, berth_error *error);

typedef void (*BufferVisitor)(void *owner, ggml_backend_buffer_type_t type, size_t weights,
                              size_t cache, size_t compute);
void shim_visit_buffers(const struct llama_context *context, BufferVisitor visit, void *owner);

/* The graph for a batch of this size; NULL on failure. It lasts until the context's next use. */
struct ggml_cgraph *shim_graph(struct llama_context *context, uint32_t tokens);

#ifdef __cplusplus
}
#endif

/* A growing run of llama_tokens. All zeros is empty; berth_buffer_free() releases it. */
#pragma once

#include <berth/codec.h>
#include <llama.h>

typedef berth_buffer Tokens;

static inline const llama_token *tokens_data(const Tokens *tokens)
{
    return (const llama_token *)tokens->data;
}

static inline size_t tokens_count(const Tokens *tokens)
{
    return tokens->size / sizeof(llama_token);
}

static inline void tokens_add(Tokens *tokens, const llama_token *more, size_t count)
{
    berth_buffer_add(tokens, more, count * sizeof *more);
}

static inline void tokens_keep(Tokens *tokens, size_t count)
{
    tokens->size = count * sizeof(llama_token);
}

/* How many they have in common at the start. */
static inline size_t tokens_shared(const Tokens *a, const Tokens *b)
{
    size_t most = tokens_count(a->size < b->size ? a : b);
    size_t count = 0;
    while (count < most && tokens_data(a)[count] == tokens_data(b)[count]) {
        count++;
    }
    return count;
}

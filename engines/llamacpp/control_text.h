/* Keeps users' text from becoming control tokens.
 *
 * A message that holds "<|im_end|>" must not end its turn. So a mark goes inside each such string
 * before the template is rendered, and the prompt is tokenised in pieces, split at the marks. */
#pragma once

#include "tokens.h"

typedef struct {
    const struct llama_vocab *vocab;
    const char **texts; /* Sorted, and none starts with another. */
    size_t count;
    bool starts[256];
    char mark[24];
} ControlText;

void control_text_open(ControlText *control, const struct llama_vocab *vocab);
void control_text_close(ControlText *control);

/* `text` itself, or a marked copy in the arena. */
upb_StringView control_text_mark(const ControlText *control, upb_StringView text, upb_Arena *arena);

bool control_text_tokenize(const ControlText *control, upb_StringView prompt, Tokens *out,
                           berth_error *error);

/* From a request's messages or texts to tokens. One thread at a time. */
#pragma once

#include "control_text.h"
#include "shim.h"

typedef struct {
    const struct llama_vocab *vocab;
    ControlText control;
    ChatTemplate *chat_template;
    berth_error no_template; /* Why, where that is NULL. Plain prompts still work. */
    uint32_t trained_context;
} Prompter;

/* Fails only if the owner's own template is faulty. Close it even then. */
bool prompter_open(Prompter *prompter, const struct llama_model *model, upb_StringView source,
                   berth_error *error);
void prompter_close(Prompter *prompter);

/* Zero; or, for input so vast that it is beyond any context, about how many tokens it has. It
 * reads only as much as it takes to be sure. */
size_t prompter_estimate_vast(const Prompter *prompter, const berth_v1_Generate *generate);

/* The request's prompt at `index`, or its conversation. The messages' text may be changed. */
bool prompter_tokenize(const Prompter *prompter, berth_v1_Generate *generate, size_t index,
                       upb_Arena *arena, Tokens *out, berth_error *error);

/* Fails, naming `field`, on a token that the model does not have. */
bool prompter_check_tokens(const Prompter *prompter, const int32_t *tokens, size_t count,
                           const char *field, berth_error *error);

#include "control_text.h"

#include "shim.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void control_text_open(ControlText *control, const struct llama_vocab *vocab)
{
    *control = (ControlText){.vocab = vocab};
    size_t found = 0;
    for (llama_token token = 0; token < llama_vocab_n_tokens(vocab); token++) {
        const char *text = llama_vocab_get_text(vocab, token);
        int attributes = llama_vocab_get_attr(vocab, token);
        if ((attributes & (LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_UNKNOWN)) && *text) {
            control->texts = berth_realloc(control->texts, found + 1, sizeof(char *));
            control->texts[found++] = text;
        }
    }
    if (found) {
        qsort(control->texts, found, sizeof(char *), by_text);
    }
    for (size_t i = 0; i < found; i++) {
        const char *last = control->count ? control->texts[control->count - 1] : NULL;
        if (!last || strncmp(control->texts[i], last, strlen(last)) != 0) {
            control->starts[(unsigned char)control->texts[i][0]] = true;
            control->texts[control->count++] = control->texts[i];
        }
    }
    /* A noncharacter and digits: no filter of a template changes it, and no user can guess it. */
    uint64_t secret = 0;
    uv_random(NULL, NULL, &secret, sizeof secret, 0, NULL);
    snprintf(control->mark, sizeof control->mark, "\xEF\xB7\x90%020" PRIu64, secret);
}

void control_text_close(ControlText *control)
{
    free(control->texts);
}

static int starts_with(const void *key, const void *item)
{
    const upb_StringView *rest = key;
    const char *text = *(const char *const *)item;
    size_t size = strlen(text);
    int order = memcmp(rest->data, text, rest->size < size ? rest->size : size);
    return order ? order : -(rest->size < size);
}

upb_StringView control_text_mark(const ControlText *control, upb_StringView text, upb_Arena *arena)
{
    berth_buffer marked = {0};
    size_t copied = 0;
    for (size_t at = 0; at < text.size; at++) {
        upb_StringView rest = {text.data + at, text.size - at};
        if (control->starts[(unsigned char)*rest.data] &&
            bsearch(&rest, control->texts, control->count, sizeof(char *), starts_with)) {
            while (at + 1 < text.size && (text.data[at + 1] & 0xC0) == 0x80) {
                at++;
            }
            berth_buffer_add(&marked, text.data + copied, at + 1 - copied);
            berth_buffer_add_text(&marked, control->mark);
            copied = at + 1;
        }
    }
    if (copied) {
        berth_buffer_add(&marked, text.data + copied, text.size - copied);
        text = berth_text_copy(arena, (upb_StringView){marked.data, marked.size});
    }
    berth_buffer_free(&marked);
    return text;
}

/* Some tokenizers put a space before a text. Behind a line break, it goes when the break does. */
static bool tokenize_continuation(const ControlText *control, upb_StringView piece, Tokens *out,
                                  berth_error *error)
{
    berth_buffer text = {0};
    berth_buffer_add_text(&text, "\n");
    berth_buffer_add(&text, piece.data, piece.size);
    Tokens lead = {0};
    Tokens all = {0};
    bool ok =
        shim_tokenize(control->vocab, berth_text("\n"), false, &lead, error) &&
        shim_tokenize(control->vocab, (upb_StringView){text.data, text.size}, false, &all, error);
    size_t skipped = tokens_count(&lead);
    if (ok && tokens_shared(&lead, &all) == skipped) {
        tokens_add(out, tokens_data(&all) + skipped, tokens_count(&all) - skipped);
    } else {
        ok = ok && shim_tokenize(control->vocab, piece, false, out, error);
    }
    berth_buffer_free(&all);
    berth_buffer_free(&lead);
    berth_buffer_free(&text);
    return ok;
}

bool control_text_tokenize(const ControlText *control, upb_StringView prompt, Tokens *out,
                           berth_error *error)
{
    size_t mark_size = strlen(control->mark);
    for (bool is_start = true;; is_start = false) {
        const char *mark = memmem(prompt.data, prompt.size, control->mark, mark_size);
        upb_StringView piece = {prompt.data, mark ? (size_t)(mark - prompt.data) : prompt.size};
        if (is_start ? !shim_tokenize(control->vocab, piece, true, out, error)
                     : !tokenize_continuation(control, piece, out, error)) {
            return false;
        }
        if (!mark) {
            return true;
        }
        prompt = (upb_StringView){mark + mark_size, prompt.size - piece.size - mark_size};
    }
}

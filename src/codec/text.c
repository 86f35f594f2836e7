#include <berth/codec.h>
#include <string.h>

static const char REPLACEMENT[] = "\xEF\xBF\xBD";

upb_StringView berth_text(const char *text)
{
    return upb_StringView_FromString(text ? text : "");
}

bool berth_text_is(upb_StringView text, const char *other)
{
    return upb_StringView_IsEqual(text, berth_text(other));
}

int berth_text_compare(upb_StringView a, upb_StringView b)
{
    /* An empty one may have no data, which memcmp() must not see. */
    return a.size && b.size ? upb_StringView_Compare(a, b) : (a.size > 0) - (b.size > 0);
}

bool berth_text_in(upb_StringView text, const upb_StringView *list, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (upb_StringView_IsEqual(text, list[i])) {
            return true;
        }
    }
    return false;
}

upb_StringView berth_text_copy(upb_Arena *arena, upb_StringView text)
{
    char *copy = upb_Arena_Malloc(arena, text.size + 1);
    if (text.size) {
        memcpy(copy, text.data, text.size);
    }
    copy[text.size] = '\0';
    return (upb_StringView){copy, text.size};
}

static upb_StringView move_to_arena(upb_Arena *arena, berth_buffer *buffer)
{
    upb_StringView text = berth_text_copy(arena, (upb_StringView){buffer->data, buffer->size});
    berth_buffer_free(buffer);
    return text;
}

upb_StringView berth_text_format(upb_Arena *arena, const char *format, ...)
{
    berth_buffer buffer = {0};
    va_list arguments;
    va_start(arguments, format);
    berth_buffer_vformat(&buffer, format, arguments);
    va_end(arguments);
    return move_to_arena(arena, &buffer);
}

/* Returns how many bytes can belong to one character, and sets how many that one needs. The
 * ranges are those of table 3-7 in the Unicode standard. */
static size_t match_character(const unsigned char *text, size_t size, size_t *needed)
{
    unsigned lead = text[0];
    if (lead < 0xC2 || lead > 0xF4) {
        *needed = 1;
        return lead < 0x80;
    }
    *needed = 2 + (size_t)(lead >= 0xE0) + (size_t)(lead >= 0xF0);
    unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    size_t matched = 1;
    while (matched < *needed && matched < size && text[matched] >= low && text[matched] <= high) {
        matched++;
        low = 0x80;
        high = 0xBF;
    }
    return matched;
}

size_t berth_utf8_mend(berth_buffer *out, upb_StringView text)
{
    const char *data = text.size ? text.data : "";
    size_t copied = 0;
    size_t at = 0;
    while (at < text.size) {
        size_t needed = 0;
        size_t matched = match_character((const unsigned char *)data + at, text.size - at, &needed);
        if (matched == needed) {
            at += matched;
        } else if (at + matched == text.size) {
            break;
        } else {
            berth_buffer_add(out, data + copied, at - copied);
            berth_buffer_add_text(out, REPLACEMENT);
            at += matched ? matched : 1;
            copied = at;
        }
    }
    berth_buffer_add(out, data + copied, at - copied);
    return at;
}

upb_StringView berth_text_mend(upb_Arena *arena, upb_StringView text)
{
    berth_buffer buffer = {0};
    if (berth_utf8_mend(&buffer, text) < text.size) {
        berth_buffer_add_text(&buffer, REPLACEMENT);
    }
    return move_to_arena(arena, &buffer);
}

#include "trust/token.h"

#include "trust/secret.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#define PREFIX "berth-invite-"
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

enum { TOKEN_VERSION = 1, CHECKSUM_DIGITS = 16 };

/* Of the text and not the bytes, since base64 has several spellings of its last byte. */
static Hex checksum(upb_StringView text)
{
    Hex hex = secret_sha256(text);
    hex.text[CHECKSUM_DIGITS] = '\0';
    return hex;
}

static void translate(char *text, const char *from, const char *to)
{
    for (; (text = strpbrk(text, from)); text++) {
        *text = to[strchr(from, *text) - from];
    }
}

const char *token_write(berth_bytes content, upb_Arena *arena)
{
    char *body = upb_Arena_Malloc(arena, EVP_ENCODE_LENGTH(content.size));
    EVP_EncodeBlock((uint8_t *)body, content.data, (int)content.size);
    body[strcspn(body, "=")] = '\0';
    translate(body, "+/", "-_");
    upb_StringView text = berth_text_format(arena, PREFIX "%d.%s", TOKEN_VERSION, body);
    return berth_text_format(arena, "%s.%s", text.data, checksum(text).text).data;
}

bool token_is_damaged(berth_error *error)
{
    return BERTH_FAIL(error, CHECKSUM_MISMATCH,
                      "the token is damaged or cut short; copy all of it again");
}

static const char *unwrap(const char *token, upb_Arena *arena)
{
    char *line = upb_Arena_Malloc(arena, strlen(token) + 1);
    size_t size = 0;
    for (; *token; token++) {
        if (!strchr(" \t\r\n", *token)) {
            line[size++] = *token;
        }
    }
    line[size] = '\0';
    size_t mark = strlen(BYTE_ORDER_MARK);
    return strncmp(line, BYTE_ORDER_MARK, mark) == 0 ? line + mark : line;
}

static bool decode(upb_StringView body, berth_bytes *content, upb_Arena *arena)
{
    /* With zero bits for padding, whose bytes are then left off. */
    size_t padding = (4 - (body.size % 4)) % 4;
    upb_StringView padded =
        berth_text_format(arena, "%.*s%.*s", BERTH_TEXT_ARGS(body), (int)padding, "AAA");
    translate((char *)padded.data, "-_", "+/");
    uint8_t *bytes = upb_Arena_Malloc(arena, padded.size);
    *content = (berth_bytes){bytes, body.size * 3 / 4};
    return EVP_DecodeBlock(bytes, (const uint8_t *)padded.data, (int)padded.size) >=
           (int)content->size;
}

bool token_read(const char *token, berth_bytes *content, upb_Arena *arena, berth_error *error)
{
    const char *line = unwrap(token, arena);
    if (strncmp(line, PREFIX, strlen(PREFIX)) != 0) {
        return BERTH_FAIL(error, INVALID_REQUEST,
                          "the token is damaged, or is none: one starts with '" PREFIX
                          "', and 'berth grid invite NAME' prints it");
    }
    char *first_dot = NULL;
    long version = strtol(line + strlen(PREFIX), &first_dot, 10);
    if (version > TOKEN_VERSION && *first_dot == '.') {
        return BERTH_FAIL(error, UNSUPPORTED,
                          "the token has version %ld, and this Berth reads version %d; upgrade "
                          "Berth on this machine",
                          version, TOKEN_VERSION);
    }
    const char *last_dot = strrchr(line, '.');
    if (version != TOKEN_VERSION || *first_dot != '.' || last_dot == first_dot ||
        strcmp(checksum((upb_StringView){line, (size_t)(last_dot - line)}).text, last_dot + 1) !=
            0) {
        return token_is_damaged(error);
    }
    upb_StringView body = {first_dot + 1, (size_t)(last_dot - first_dot) - 1};
    return decode(body, content, arena) || token_is_damaged(error);
}

#include "base/schema.h"

#include <berth/v1/bus.upbdefs.h>
#include <berth/v1/peer.upbdefs.h>
#include <berth/v1/query.upbdefs.h>
#include <berth/v1/trust.upbdefs.h>
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <upb/json/decode.h>
#include <upb/json/encode.h>
#include <uv.h>

static upb_DefPool *pool;

static void load_pool(void)
{
    pool = upb_DefPool_New();
    /* Their imports bring in every other file that has a JSON form. */
    berth_v1_Publication_getmsgdef(pool);
    berth_v1_Query_getmsgdef(pool);
    berth_v1_AddressBook_getmsgdef(pool);
    berth_v1_Identity_getmsgdef(pool);
}

static const upb_DefPool *loaded_pool(void)
{
    static uv_once_t once = UV_ONCE_INIT;
    uv_once(&once, load_pool);
    return pool;
}

static Word full_name(const char *type)
{
    Word name;
    snprintf(name.text, sizeof name.text, "berth.v1.%s", type);
    return name;
}

const upb_MessageDef *schema_message(const char *type)
{
    return upb_DefPool_FindMessageByName(loaded_pool(), full_name(type).text);
}

const upb_EnumDef *schema_enum(const char *type)
{
    return upb_DefPool_FindEnumByName(loaded_pool(), full_name(type).text);
}

void schema_to_json(const char *type, const void *message, bool full, berth_buffer *out)
{
    int options = full ? upb_JsonEncode_EmitDefaults : 0;
    upb_Status status;
    upb_Status_Clear(&status);
    for (size_t room = 512;;) {
        size_t size = upb_JsonEncode(message, schema_message(type), NULL, options,
                                     berth_buffer_reserve(out, room), room + 1, &status);
        if (size <= room) {
            out->size += size;
            return;
        }
        room = size;
    }
}

void *schema_from_json(const char *type, upb_StringView text, upb_Arena *arena, berth_error *error)
{
    const upb_MessageDef *definition = schema_message(type);
    upb_Message *message = upb_Message_New(upb_MessageDef_MiniTable(definition), arena);
    upb_Status status;
    upb_Status_Clear(&status);
    if (!upb_JsonDecode(text.data, text.size, message, definition, pool, 0, arena, &status)) {
        BERTH_FAIL(error, INVALID_REQUEST, "not a valid %s: %s", type,
                   upb_Status_ErrorMessage(&status));
        return NULL;
    }
    return message;
}

Word enum_word(const upb_EnumDef *type, int32_t value)
{
    /* Every enum starts with PREFIX_UNSPECIFIED, which gives the prefix's length. */
    const upb_EnumValueDef *zero = upb_EnumDef_Value(type, 0);
    size_t prefix = strlen(upb_EnumValueDef_Name(zero)) - strlen("UNSPECIFIED");
    const upb_EnumValueDef *found = upb_EnumDef_FindValueByNumber(type, value);
    Word word;
    snprintf(word.text, sizeof word.text, "%s",
             upb_EnumValueDef_Name(found ? found : zero) + prefix);
    for (char *letter = word.text; *letter; letter++) {
        *letter = (char)tolower((unsigned char)*letter);
    }
    return word;
}

bool enum_from_word(const upb_EnumDef *type, const char *word, int32_t *value, berth_error *error)
{
    berth_buffer choices = {0};
    bool found = false;
    for (int i = 1; i < upb_EnumDef_ValueCount(type) && !found; i++) {
        *value = upb_EnumValueDef_Number(upb_EnumDef_Value(type, i));
        Word candidate = enum_word(type, *value);
        found = strcasecmp(candidate.text, word) == 0;
        berth_buffer_format(&choices, "%s%s", i > 1 ? ", " : "", candidate.text);
    }
    if (!found) {
        BERTH_FAIL(error, INVALID_REQUEST, "'%s' is not one of %s", word, choices.data);
    }
    berth_buffer_free(&choices);
    return found;
}

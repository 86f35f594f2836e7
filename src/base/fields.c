#include "base/fields.h"

#include "base/list.h"
#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <upb/lex/strtod.h>
#include <upb/reflection/message.h>

const upb_FieldDef *field_find(const upb_MessageDef *type, const char *name, berth_error *error)
{
    char plain[128];
    snprintf(plain, sizeof plain, "%s", name);
    for (char *dash = plain; (dash = strchr(dash, '-'));) {
        *dash = '_';
    }
    const upb_FieldDef *field = upb_MessageDef_FindFieldByName(type, plain);
    if (field) {
        return field;
    }
    Nearest nearest = {.word = plain};
    for (int i = 0; i < upb_MessageDef_FieldCount(type); i++) {
        nearest_offer(&nearest, upb_FieldDef_Name(upb_MessageDef_Field(type, i)));
    }
    if (nearest.best) {
        BERTH_FAIL(error, INVALID_SETTING, "unknown setting '%s'; did you mean '%s'?", name,
                   nearest.best);
    } else {
        BERTH_FAIL(error, INVALID_SETTING, "unknown setting '%s'", name);
    }
    return NULL;
}

static bool parse_bool(const char *text, bool *value)
{
    static const char *const WORDS[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (size_t i = 0; i < COUNT_OF(WORDS); i++) {
        if (strcasecmp(text, WORDS[i]) == 0) {
            *value = i % 2;
            return true;
        }
    }
    return false;
}

static bool parse_whole(const char *text, uint64_t most, uint64_t *value)
{
    char *end = NULL;
    errno = 0;
    *value = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end && !errno && *value <= most;
}

/* Returns NULL, or what the field takes instead. */
static const char *parse_number(const upb_FieldDef *field, const char *text, upb_MessageValue *out)
{
    uint64_t whole = 0;
    char *end = NULL;
    if (text_ends_with(upb_FieldDef_Name(field), "_bytes")) {
        return parse_size(text, &out->uint64_val) ? NULL : "a size such as 64MiB";
    }
    switch (upb_FieldDef_CType(field)) {
    case kUpb_CType_Bool:
        return parse_bool(text, &out->bool_val) ? NULL : "true or false";
    case kUpb_CType_Double:
        return parse_seconds(text, &out->double_val) ? NULL : "a time such as 30s or 5m";
    case kUpb_CType_Float:
        out->float_val = (float)_upb_NoLocaleStrtod(text, &end);
        return *text && !*end && isfinite(out->float_val) ? NULL : "a number such as 0.7";
    case kUpb_CType_UInt64:
        return parse_whole(text, UINT64_MAX, &out->uint64_val) ? NULL : "a whole number";
    default:
        if (!parse_whole(text, INT32_MAX, &whole)) {
            return "a whole number";
        }
        out->uint32_val = (uint32_t)whole;
        return NULL;
    }
}

bool field_set(upb_Message *message, const upb_FieldDef *field, const char *text, upb_Arena *arena,
               berth_error *error)
{
    upb_MessageValue value = {0};
    if (upb_FieldDef_IsString(field)) {
        value.str_val = berth_text_mend(arena, berth_text(text));
    } else if (upb_FieldDef_CType(field) == kUpb_CType_Enum) {
        if (!enum_from_word(upb_FieldDef_EnumSubDef(field), text, &value.int32_val, error)) {
            return BERTH_FAIL(error, INVALID_SETTING, "%s", error->message);
        }
    } else {
        const char *expected = upb_FieldDef_IsSubMessage(field) ? "a block of keys"
                                                                : parse_number(field, text, &value);
        if (expected) {
            return BERTH_FAIL(error, INVALID_SETTING, "'%s' is not %s", text, expected);
        }
    }
    if (upb_FieldDef_IsRepeated(field)) {
        return upb_Array_Append(upb_Message_Mutable(message, field, arena).array, value, arena);
    }
    return upb_Message_SetFieldByDef(message, field, value, arena);
}

void fields_overlay(upb_Message *into, const upb_Message *from, const upb_MessageDef *type,
                    upb_Arena *arena)
{
    const upb_FieldDef *field = NULL;
    upb_MessageValue value;
    size_t at = kUpb_Message_Begin;
    while (from && upb_Message_Next(from, type, NULL, &field, &value, &at)) {
        upb_Message_SetFieldByDef(into, field, value, arena);
    }
}

/* What needs the IDL's names at run time: proto3 JSON, and enum values as words. */
#pragma once

#include <berth/codec.h>
#include <berth/v1/bus.upb.h>
#include <berth/v1/fit.upb.h>
#include <berth/v1/grid.upb.h>
#include <berth/v1/node.upb.h>
#include <berth/v1/query.upb.h>
#include <berth/v1/settings.upb.h>
#include <upb/reflection/def.h>

/* Types go by their short names: "Request". */
const upb_MessageDef *schema_message(const char *type);
const upb_EnumDef *schema_enum(const char *type);

/* Appends one line of JSON, with no newline. */
#define TO_JSON(type, message, out) \
    schema_to_json(#type, (const berth_v1_##type *){message}, 0, out)
/* The same with every field present, for reports that scripts read. */
#define TO_FULL_JSON(type, message, out) \
    schema_to_json(#type, (const berth_v1_##type *){message}, true, out)
void schema_to_json(const char *type, const void *message, bool full, berth_buffer *out);

/* NULL with `invalid_request` on malformed text or an unknown field. */
#define FROM_JSON(type, text, arena, error) \
    ((berth_v1_##type *)schema_from_json(#type, text, arena, error))
void *schema_from_json(const char *type, upb_StringView text, upb_Arena *arena, berth_error *error);

/* An enum value as users see it: RUNTIME_WASM_SIMD is "wasm_simd". */
typedef struct {
    char text[48];
} Word;
#define WORD(type, value) (enum_word(schema_enum(#type), value).text)
Word enum_word(const upb_EnumDef *type, int32_t value);

/* Fails with `invalid_request` and the words that there are. */
bool enum_from_word(const upb_EnumDef *type, const char *word, int32_t *value, berth_error *error);

/* The dialects' JSON, on json-c. */
#pragma once

#include <berth/codec.h>
#include <json.h>

/* An object, or NULL with the place and the cause. It may block for a large body. */
json_object *json_parse_body(berth_bytes body, unsigned most_nesting, berth_error *error);

/* Reads a request's fields. A null counts as absent. A field of the wrong type is absent too, and
 * sets `failed` and `error`, which keep the first fault: check once, at the end. */
typedef struct {
    upb_Arena *arena;
    berth_error *error;
    bool failed;
} JsonReader;

#define JSON_REFUSE(reader, code, ...) \
    ((reader)->failed = (reader)->failed || !BERTH_FAIL((reader)->error, code, __VA_ARGS__))

/* `object` may be NULL. json_type_double also takes an integer. */
json_object *json_field(JsonReader *reader, json_object *object, const char *name, json_type type);
bool json_flag(JsonReader *reader, json_object *object, const char *name);
/* False if absent. Takes 3.0 for 3. */
bool json_whole(JsonReader *reader, json_object *object, const char *name, int64_t least,
                int64_t most, int64_t *value);
/* A copy in the arena; empty for NULL. */
upb_StringView json_text_of(JsonReader *reader, json_object *string);

/* Writing. `name` must be a constant. These return `value`, which the object now owns. */
json_object *json_put(json_object *object, const char *name, json_object *value);
json_object *json_push(json_object *array, json_object *value);
json_object *json_text(upb_StringView text);
/* Takes over text that is JSON already. */
json_object *json_raw(berth_buffer *text);
/* Appends one line with no newline, and releases `value`. */
void json_write(berth_buffer *out, json_object *value);

#include "http/json.h"

#include <math.h>
#include <string.h>
#include <utf8_range.h>

/* json-c takes up to 800 bytes for each, so a small body could otherwise take gigabytes. */
enum { MOST_VALUES = 1 << 21, MOST_CONTAINERS = 1 << 18 };

static bool check_size(upb_StringView text, berth_error *error)
{
    size_t values = 0;
    size_t containers = 0;
    bool in_string = false;
    for (size_t at = 0; at < text.size && text.size > MOST_CONTAINERS; at++) {
        char letter = text.data[at];
        at += in_string && letter == '\\';
        in_string ^= letter == '"';
        values += !in_string && letter == ',';
        containers += !in_string && (letter == '{' || letter == '[');
    }
    return (values <= MOST_VALUES && containers <= MOST_CONTAINERS) ||
           BERTH_FAIL(error, TOO_LARGE, "the body has over %d values or %d objects and arrays",
                      MOST_VALUES, MOST_CONTAINERS);
}

json_object *json_parse_body(berth_bytes body, unsigned most_nesting, berth_error *error)
{
    upb_StringView text = {body.data, body.size};
    if (text.size >= 3 && memcmp(text.data, "\xEF\xBB\xBF", 3) == 0) {
        text = (upb_StringView){text.data + 3, text.size - 3};
    }
    size_t valid = utf8_range_ValidPrefix(text.data, text.size);
    if (valid < text.size) {
        BERTH_FAIL(error, INVALID_REQUEST, "the body is not UTF-8, from byte %zu on", valid);
        return NULL;
    }
    if (!check_size(text, error)) {
        return NULL;
    }
    /* json-c counts the innermost value as a level. */
    json_tokener *tokener = json_tokener_new_ex((int)most_nesting + 1);
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    json_object *value = json_tokener_parse_ex(tokener, text.size ? text.data : "", (int)text.size);
    enum json_tokener_error status = json_tokener_get_error(tokener);
    size_t at = json_tokener_get_parse_end(tokener);
    json_tokener_free(tokener);
    if (json_object_is_type(value, json_type_object)) {
        return value;
    }
    json_object_put(value);
    if (status == json_tokener_error_depth) {
        BERTH_FAIL(error, INVALID_REQUEST, "the body nests deeper than %u levels (max_nesting)",
                   most_nesting);
    } else if (status == json_tokener_success || !text.size) {
        BERTH_FAIL(error, INVALID_REQUEST, "the body must be a JSON object");
    } else {
        BERTH_FAIL(error, INVALID_REQUEST, "the body is not valid JSON: %s at byte %zu",
                   status == json_tokener_continue ? "it ends too soon"
                                                   : json_tokener_error_desc(status),
                   at);
    }
    return NULL;
}

static const char *type_words(json_type type)
{
    static const char *const WORDS[] = {
        [json_type_null] = "null",        [json_type_boolean] = "true or false",
        [json_type_double] = "a number",  [json_type_int] = "a number",
        [json_type_object] = "an object", [json_type_array] = "an array",
        [json_type_string] = "a string",
    };
    return WORDS[type];
}

json_object *json_field(JsonReader *reader, json_object *object, const char *name, json_type type)
{
    json_object *value = json_object_object_get(object, name);
    json_type found = json_object_get_type(value);
    if (!value || found == type || (type == json_type_double && found == json_type_int)) {
        return value;
    }
    JSON_REFUSE(reader, INVALID_REQUEST, "'%s' must be %s, not %s", name, type_words(type),
                type_words(found));
    return NULL;
}

bool json_flag(JsonReader *reader, json_object *object, const char *name)
{
    return json_object_get_boolean(json_field(reader, object, name, json_type_boolean));
}

bool json_whole(JsonReader *reader, json_object *object, const char *name, int64_t least,
                int64_t most, int64_t *value)
{
    json_object *number = json_field(reader, object, name, json_type_double);
    double real = json_object_get_double(number);
    *value = json_object_get_int64(number);
    if (number && (real != floor(real) || *value < least || *value > most)) {
        JSON_REFUSE(reader, INVALID_REQUEST,
                    "'%s' is %s, but must be a whole number from %lld to %lld", name,
                    json_object_get_string(number), (long long)least, (long long)most);
        return false;
    }
    return number != NULL;
}

upb_StringView json_text_of(JsonReader *reader, json_object *string)
{
    return berth_text_mend(reader->arena, (upb_StringView){json_object_get_string(string),
                                                           json_object_get_string_len(string)});
}

json_object *json_put(json_object *object, const char *name, json_object *value)
{
    json_object_object_add_ex(object, name, value, JSON_C_OBJECT_ADD_CONSTANT_KEY);
    return value;
}

json_object *json_push(json_object *array, json_object *value)
{
    json_object_array_add(array, value);
    return value;
}

json_object *json_text(upb_StringView text)
{
    return json_object_new_string_len(text.size ? text.data : "", (int)text.size);
}

json_object *json_raw(berth_buffer *text)
{
    json_object *value = json_object_new_array();
    json_object_set_serializer(value, json_object_userdata_to_json_string, text->data,
                               json_object_free_userdata);
    *text = (berth_buffer){0};
    return value;
}

void json_write(berth_buffer *out, json_object *value)
{
    size_t size = 0;
    const char *text =
        json_object_to_json_string_length(value, JSON_C_TO_STRING_NOSLASHESCAPE, &size);
    berth_buffer_add(out, text, size);
    json_object_put(value);
}

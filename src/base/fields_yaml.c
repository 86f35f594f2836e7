#include "base/fields.h"

#include <json.h>
#include <string.h>
#include <upb/reflection/message.h>
#include <yaml.h>

typedef struct {
    yaml_document_t document;
    KeyAlias stands_for;
    upb_Arena *arena;
    berth_error *error;
    size_t line; /* Of the key being read. */
} Reader;

static bool read_message(Reader *reader, yaml_node_t *node, upb_Message *message,
                         const upb_MessageDef *type);

static yaml_node_t *node_at(Reader *reader, int index)
{
    return yaml_document_get_node(&reader->document, index);
}

static const char *scalar(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : NULL;
}

static bool is_plain(const yaml_node_t *node)
{
    return scalar(node) && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
}

static bool is_null(const yaml_node_t *node)
{
    const char *text = scalar(node);
    return is_plain(node) && (!*text || strcmp(text, "~") == 0 || strcmp(text, "null") == 0);
}

/* Returns the pair's key, or NULL if it is not text or an earlier pair has it too. */
static const char *read_key(Reader *reader, const yaml_node_t *mapping,
                            const yaml_node_pair_t *pair)
{
    const yaml_node_t *node = node_at(reader, pair->key);
    const char *key = scalar(node);
    reader->line = node->start_mark.line;
    if (!key) {
        BERTH_FAIL(reader->error, INVALID_SETTING, "a key must be plain text");
        return NULL;
    }
    for (const yaml_node_pair_t *old = mapping->data.mapping.pairs.start; old < pair; old++) {
        if (strcmp(scalar(node_at(reader, old->key)), key) == 0) {
            BERTH_FAIL(reader->error, INVALID_SETTING, "'%s' is given twice", key);
            return NULL;
        }
    }
    return key;
}

/* Unquoted true, false and numbers keep their type. All else is a string. */
static upb_StringView scalar_to_json(Reader *reader, const yaml_node_t *node)
{
    json_tokener *tokener = json_tokener_new();
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    json_object *value = is_plain(node) ? json_tokener_parse_ex(tokener, scalar(node), -1) : NULL;
    value = value ? value : json_object_new_string(scalar(node));
    upb_StringView json =
        berth_text_copy(reader->arena, berth_text(json_object_to_json_string(value)));
    json_object_put(value);
    json_tokener_free(tokener);
    return json;
}

/* A map's values are messages or, where the schema says string, JSON text. */
static bool read_map(Reader *reader, yaml_node_t *node, upb_Map *map, const upb_MessageDef *entry)
{
    const upb_MessageDef *type = upb_FieldDef_MessageSubDef(upb_MessageDef_Field(entry, 1));
    for (yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++) {
        const char *name = read_key(reader, node, pair);
        if (!name) {
            return false;
        }
        yaml_node_t *item = node_at(reader, pair->value);
        upb_MessageValue key = {.str_val = berth_text_copy(reader->arena, berth_text(name))};
        upb_MessageValue value;
        if (type) {
            upb_Message *message = upb_Message_New(upb_MessageDef_MiniTable(type), reader->arena);
            if (!read_message(reader, item, message, type)) {
                return berth_error_wrap(reader->error, "%s", name);
            }
            value.msg_val = message;
        } else if (scalar(item)) {
            value.str_val = scalar_to_json(reader, item);
        } else {
            return BERTH_FAIL(reader->error, INVALID_SETTING, "%s: expected one value", name);
        }
        upb_Map_Set(map, key, value, reader->arena);
    }
    return true;
}

static bool read_value(Reader *reader, yaml_node_t *node, upb_Message *message,
                       const upb_FieldDef *field)
{
    if (scalar(node)) {
        return field_set(message, field, scalar(node), reader->arena, reader->error);
    }
    const upb_MessageDef *type = upb_FieldDef_MessageSubDef(field);
    if (node->type != YAML_MAPPING_NODE || !type) {
        return BERTH_FAIL(reader->error, INVALID_SETTING, "expected %s",
                          type ? "a block of keys, not a list" : "one value");
    }
    upb_MutableMessageValue target = upb_Message_Mutable(message, field, reader->arena);
    if (upb_FieldDef_IsMap(field)) {
        return read_map(reader, node, target.map, type);
    }
    if (!upb_FieldDef_IsRepeated(field)) {
        return read_message(reader, node, target.msg, type);
    }
    upb_Message *item = upb_Message_New(upb_MessageDef_MiniTable(type), reader->arena);
    upb_Array_Append(target.array, (upb_MessageValue){.msg_val = item}, reader->arena);
    return read_message(reader, node, item, type);
}

static bool read_field(Reader *reader, yaml_node_t *node, upb_Message *message,
                       const upb_FieldDef *field)
{
    if (node->type != YAML_SEQUENCE_NODE || !upb_FieldDef_IsRepeated(field) ||
        upb_FieldDef_IsMap(field)) {
        return is_null(node) || read_value(reader, node, message, field);
    }
    for (yaml_node_item_t *item = node->data.sequence.items.start;
         item < node->data.sequence.items.top; item++) {
        if (!read_value(reader, node_at(reader, *item), message, field)) {
            return false;
        }
    }
    return true;
}

static bool read_message(Reader *reader, yaml_node_t *node, upb_Message *message,
                         const upb_MessageDef *type)
{
    if (node->type != YAML_MAPPING_NODE) {
        return is_null(node) ||
               BERTH_FAIL(reader->error, INVALID_SETTING, "expected lines of 'key: value'");
    }
    for (yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++) {
        const char *key = read_key(reader, node, pair);
        yaml_node_t *value = node_at(reader, pair->value);
        if (!key) {
            return false;
        }
        const char *name = value->type == YAML_MAPPING_NODE ? key : reader->stands_for(key);
        const upb_FieldDef *field = field_find(type, name, reader->error);
        if (!field) {
            return false;
        }
        if (!read_field(reader, value, message, field)) {
            return berth_error_wrap(reader->error, "%s", key);
        }
    }
    return true;
}

bool fields_from_yaml(upb_Message *message, const upb_MessageDef *type, berth_bytes yaml,
                      KeyAlias stands_for, upb_Arena *arena, berth_error *error)
{
    Reader reader = {.stands_for = stands_for, .arena = arena, .error = error};
    yaml_parser_t parser;
    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(&parser, yaml.data, yaml.size);
    bool ok = true;
    bool more = true;
    for (int documents = 0; ok && more; documents++) {
        if (!yaml_parser_load(&parser, &reader.document)) {
            reader.line = parser.problem_mark.line;
            ok = BERTH_FAIL(error, INVALID_SETTING, "not valid YAML: %s", parser.problem);
            break;
        }
        yaml_node_t *root = yaml_document_get_root_node(&reader.document);
        more = root != NULL;
        if (root && !is_null(root)) {
            reader.line = root->start_mark.line;
            ok = documents ? BERTH_FAIL(error, INVALID_SETTING, "'---' starts a second document")
                           : read_message(&reader, root, message, type);
        }
        yaml_document_delete(&reader.document);
    }
    yaml_parser_delete(&parser);
    return ok || berth_error_wrap(error, "line %zu", reader.line + 1);
}

/* Fills a message's fields from what people type: flags, variables and YAML. The schema decides
 * which names exist and what each takes. Failures are `invalid_setting`. */
#pragma once

#include "base/schema.h"

/* '-' and '_' are the same in `name`. An unknown name fails, and suggests the nearest. */
const upb_FieldDef *field_find(const upb_MessageDef *type, const char *name, berth_error *error);

/* Sets a field that is not a message, or appends to it if it is repeated. */
bool field_set(upb_Message *message, const upb_FieldDef *field, const char *text, upb_Arena *arena,
               berth_error *error);

/* Each field that is set in `from` replaces the one in `into`. They then share its memory. */
void fields_overlay(upb_Message *into, const upb_Message *from, const upb_MessageDef *type,
                    upb_Arena *arena);

/* Where a key's value is not a mapping, `stands_for` may name another field to take it. */
typedef const char *(*KeyAlias)(const char *key);

/* Reads one YAML document. Errors start with the line. */
bool fields_from_yaml(upb_Message *message, const upb_MessageDef *type, berth_bytes yaml,
                      KeyAlias stands_for, upb_Arena *arena, berth_error *error);

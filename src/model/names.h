/* Which model a name means. */
#pragma once

#include "model/entry.h"

/* Sorts `entries` by name. Where files of the user's share a name, each gets as much of its path
 * as tells it apart ("old/model", "new/model"); a stored model keeps its own. */
void names_make_distinct(List *entries, upb_Arena *arena);

/* The entry with exactly this name; else the only one that has it in another case; else the only
 * one that has it after its owner, before its quantization, or both. NULL with `model_not_found`.
 */
Entry *names_find(const List *entries, upb_StringView name, berth_error *error);

/* Whether `name` is `full` in any case, perhaps without its owner or its quantization. */
bool name_can_mean(const char *full, upb_StringView name);

/* Whether two names differ at most in the case of their ASCII letters. */
bool is_in_any_case(const char *full, upb_StringView name);

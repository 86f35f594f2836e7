/* Which model a name means. */
#pragma once

#include "model/entry.h"

/* Sorts `entries` by name. Where files of the user's share a name, each gets as much of its path
 * as tells it apart ("old/model", "new/model"); a stored model keeps its own. */
void names_make_distinct(List *entries, upb_Arena *arena);

/* How well `name` means `full`. Loosely is after its owner, before its quantization, or both. */
typedef enum { MATCH_NONE, MATCH_LOOSE, MATCH_ANY_CASE, MATCH_EXACT } NameMatch;
NameMatch name_match(const char *full, upb_StringView name);

/* The one entry that matches best. NULL with `model_not_found`. */
Entry *names_find(const List *entries, upb_StringView name, berth_error *error);

/* Whether `name` is `full` in any case, perhaps without its owner or its quantization. */
bool name_can_mean(const char *full, upb_StringView name);

/* Whether two names differ at most in the case of their ASCII letters. */
bool is_in_any_case(const char *full, upb_StringView name);

/* What `berth key` does. In a grid the keys are on the roster, and elsewhere in BERTH_HOME. Calls
 * block, and are safe beside other processes that do the same. */
#pragma once

#include "trust/trust.h"

/* A new API key, in the arena. */
const char *keys_generate(upb_Arena *arena);

/* Returns the key, of which only a hash is stored. */
const char *keys_add(const char *name, bool admin, upb_Arena *arena, berth_error *error);
/* Where this machine and the grid each have a key of that name, a member removes its own. */
bool keys_remove(const char *name, berth_error *error);
/* Also lifts the need for a key. */
bool keys_remove_all(berth_error *error);

const berth_v1_KeyList *keys_list(upb_Arena *arena, berth_error *error);

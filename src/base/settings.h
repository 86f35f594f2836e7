/* Settings come from flags, then BERTH_* variables, then config.yaml, then defaults. */
#pragma once

#include "base/schema.h"

/* Applies one flag, named without its dashes, to `flags`. */
bool settings_set_flag(berth_v1_Settings *flags, const char *name, const char *value,
                       upb_Arena *arena, berth_error *error);

/* Where config.yaml is, whether or not it exists. */
const char *settings_path(upb_Arena *arena);

/* Merges all four sources, with the caller's own `defaults` over the usual ones. Those and `flags`
 * may be NULL. Every field that has a default is set. */
berth_v1_Settings *settings_load(const berth_v1_Settings *flags, const berth_v1_Settings *defaults,
                                 upb_Arena *arena, berth_error *error);

/* Fails with the first value that is out of its range. */
bool settings_check_model(const berth_v1_ModelSettings *model, berth_error *error);

/* The block under `key` (which may be NULL), with the node's settings wherever it is silent. */
berth_v1_ModelSettings *settings_for_model(const berth_v1_Settings *settings, const char *key,
                                           upb_Arena *arena);

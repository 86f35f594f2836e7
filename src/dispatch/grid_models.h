/* The other nodes' part in reports on models. */
#pragma once

#include "dispatch/target.h"

/* Notes who else runs each listed model, and adds those that only others run: all of them, or with
 * `only`, that one. */
void grid_models_add(Core *core, berth_v1_ModelList *list, const Target *only, upb_Arena *arena);

void grid_models_add_loaded(Core *core, berth_v1_NodeStatus *status, upb_Arena *arena);

/* Keeps a Core in its machine's grid, through a join or a leave while it runs. */
#pragma once

#include "dispatch/core.h"

/* Opens or closes `core->grid`, as the settings and the membership say. */
bool member_follow(Core *core, berth_error *error);
void member_leave(Core *core);

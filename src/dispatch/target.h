/* Which files a request's model name means, in the whole grid. This node's own copy decides. */
#pragma once

#include "dispatch/core.h"

typedef struct {
    upb_StringView name;
    upb_StringView digest;       /* Empty outside a grid, and while a file is being hashed. */
    const berth_v1_Model *model; /* This node's copy, or NULL. */
} Target;

/* It is in the arena. With `here_only`, no other node is looked at. */
bool target_find(Core *core, upb_StringView asked, bool here_only, Target *target, upb_Arena *arena,
                 berth_error *error);

/* The same files as `before`, wherever they are now. */
Target target_find_again(Core *core, const Target *before, upb_Arena *arena);

/* For what can be done only where the files are. If they are on another node, the error names it.
 */
const berth_v1_Model *target_find_own(Core *core, upb_StringView name, upb_Arena *arena,
                                      berth_error *error);

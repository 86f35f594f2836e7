/* A remote model as a pull would store it, but with holes for its weights: enough for an engine
 * to inspect it and to plan its memory. Calls block. */
#pragma once

#include "pull/scratch.h"
#include "pull/selection.h"

typedef struct {
    /* The caller sets these, and zeros the rest. */
    const char *name;
    bool is_optional; /* As in Transfer. */
    bool may_convert; /* Safetensors need the converter, which is installed at its first use. */

    berth_v1_Model *model;
    Scratch scratch;
} Preview;

/* Of the hub's model `preview->name`. Close the preview after any of these, also on failure. */
bool preview_open(Preview *preview, const Progress *progress, upb_Arena *arena, berth_error *error);
/* Of files that are already chosen. */
bool preview_files(Preview *preview, Hub *hub, const Selection *selection, berth_error *error);
/* Of a peer's model, whose `files` are RemoteFiles in the model's order. */
bool preview_offer(Preview *preview, Origin *origin, const berth_v1_Model *offered,
                   const List *files, berth_error *error);

void preview_close(Preview *preview);

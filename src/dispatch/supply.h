/* Sends one file of a model to a node that pulls it. Everything here belongs to the loop's thread.
 */
#pragma once

#include "dispatch/core.h"
#include "link/frame.h"

typedef struct Supply Supply;

/* Answers a FETCH frame through `reply`, which never runs from within these calls, and may close
 * the supply. */
Supply *supply_open(Core *core, const Frame *fetch, FrameHandler reply, void *owner);
/* `reply` is not called after this. */
void supply_close(Supply *supply);

/* Takes a later frame of the stream. */
void supply_steer(Supply *supply, const Frame *frame);

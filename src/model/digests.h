/* The digests of models that are used in place. Each file is hashed once, in the background, and
 * known from then on, over restarts too, for as long as it does not change.
 *
 * Everything here belongs to the loop's thread. */
#pragma once

#include <berth/codec.h>
#include <uv.h>

typedef struct Digests Digests;

/* `on_hashed` runs from the loop whenever another file's hash is known. */
Digests *digests_open(uv_loop_t *loop, void (*on_hashed)(void *owner), void *owner);
/* Breaks off any hashing. Run the loop once more, for its handles to close. */
void digests_close(Digests *digests);

/* Fills in the model's digest and its files' hashes, unless it has them. If they are not known yet
 * it changes nothing, starts the work, and returns false. It is quick enough for each request. */
bool digests_complete(Digests *digests, berth_v1_Model *model, upb_Arena *arena);

/* A pull's visit to the grid, as a guest. Calls block, and belong to one thread. */
#pragma once

#include "grid/directory.h"
#include "pull/origin.h"

#include <berth/v1/peer.upb.h>

typedef struct Guest Guest;

/* Whether this machine has joined a grid, and its settings let it take part. It looks only at the
 * disk. */
bool guest_can_open(upb_Arena *arena);

/* Returns once the nodes that can be reached have said what they have. */
Guest *guest_open(berth_error *error);
void guest_close(Guest *guest);

/* The peers as they were at the start, the nearest first. This machine's own daemon is not among
 * them. They last until guest_close(). */
const List *guest_listings(const Guest *guest);

/* Fails as the transfer's `write` did, or with `node_lost` for any fault of the node's. */
bool guest_fetch(Guest *guest, const char *node, const berth_v1_Fetch *fetch, Transfer *transfer,
                 berth_error *error);

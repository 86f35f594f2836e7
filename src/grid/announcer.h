/* Turns a node's state into announcements. It does no I/O and reads no clock. */
#pragma once

#include "grid/directory.h"

/* The longest that a node with no news stays silent, unless the pause is longer. */
enum { HEARTBEAT_MS = 1000 };

/* Numbers `state`, adds how `marks` differ from the last, and files it as this node's own Listing.
 * It is then the announcement for those who had the last one. The first needs an inventory. */
Listing *announcer_record(Directory *directory, uint64_t own_id, berth_v1_Announcement *state,
                          MarkSet marks, uint64_t now, upb_Arena *arena);

/* For one who has had none. */
berth_v1_Announcement *announcer_repeat(const Listing *own, upb_Arena *arena);

/* The least time between two. It grows with the grid, so that what a node sends does not. */
uint64_t announcer_pause_ms(size_t listeners);

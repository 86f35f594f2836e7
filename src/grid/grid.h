/* This node's part in a grid: finds the other members, keeps the directory of what they announce,
 * and passes the roster on. It knows nothing of requests beyond their frames.
 *
 * Everything here belongs to the loop's thread. */
#pragma once

#include "grid/connection.h"
#include "grid/directory.h"

typedef struct Grid Grid;

typedef struct {
    /* Fills in this node's state, with an inventory the first time and whenever that has changed;
     * and appends the cache labels that its engines hold. */
    void (*describe)(void *owner, berth_v1_Announcement *state, berth_buffer *labels,
                     upb_Arena *arena);
    /* A frame of a stream that another node has opened here; and the end of all such streams. */
    void (*on_frame)(void *owner, Connection *connection, const Frame *frame);
    void (*on_broken)(void *owner, Connection *connection);
    /* Another node has begun to drain. */
    void (*on_draining)(void *owner);
    void *owner;
} GridHandlers;

/* The trust must have an identity, and outlast the grid. Without `grid_listen` it is a guest. */
Grid *grid_open(uv_loop_t *loop, Trust *trust, const berth_v1_Settings *settings,
                GridHandlers handlers, berth_error *error);
/* Every stream over it ends in `node_lost`. The loop stays alive until its sessions are gone. */
void grid_close(Grid *grid);

/* False once the machine has left the grid that this was opened for. */
bool grid_is_current(const Grid *grid);

/* True for a moment after its connections were started or all lost, while known members may yet
 * answer. */
bool grid_is_settling(const Grid *grid);

/* Each has made every node start its connections anew. */
size_t grid_count_removals(const Grid *grid);

/* Whether frames wait for room on a connection. */
bool grid_is_sending(const Grid *grid);

/* This node's state has changed, so it is announced soon. */
void grid_note_change(Grid *grid);

Directory *grid_directory(Grid *grid);
Marker *grid_marker(Grid *grid);
uint64_t grid_own_id(const Grid *grid);
/* Whether a node in the directory is this one, or another with the same identity. */
bool grid_is_own_member(const Grid *grid, uint64_t node);
/* Where it listens. Empty for a guest. */
const char *grid_address(const Grid *grid);

/* To another node in the directory. It is good for opening a stream now, and then for as long as
 * that stream lasts. */
Link *grid_link(Grid *grid, uint64_t node);

void grid_describe(Grid *grid, berth_v1_GridStatus *status, upb_Arena *arena);

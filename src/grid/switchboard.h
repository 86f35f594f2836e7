/* A node's sessions, and a connection for each other session that they meet. Two nodes may well
 * have several connections: each dials the other, and at every address.
 *
 * Everything here belongs to the loop's thread. */
#pragma once

#include "grid/connection.h"

typedef struct {
    /* The owner sets these, and they last as long as the switchboard. */
    uv_loop_t *loop;
    const berth_v1_Identity *identity;
    const berth_v1_Greeting *greeting;
    const char *listen; /* NULL for a guest. */
    bool answers_scouts;
    ConnectionHandlers handlers;

    /* The owner reads these. */
    List connections;
    berth_error problem; /* Why it does not listen. Its code is 0 if it does. */

    upb_Arena *arena;
    const berth_v1_Roster *roster;
    Session *listener;
    unsigned failures;
    uint64_t next_linger_check;
    List dialers;
    size_t removals; /* On the roster. */
} Switchboard;

/* Starts it, and tells it of each later roster. A removal breaks every connection, since a
 * session's access rules cannot change; they come back by themselves. */
void switchboard_admit(Switchboard *board, const berth_v1_Roster *roster);
void switchboard_close(Switchboard *board);

/* From now on it dials these addresses. It keeps any other that has answered. */
void switchboard_dial(Switchboard *board, const List *addresses);
void switchboard_tick(Switchboard *board);

/* An address where TLS let it through and yet nobody greets it, or NULL. */
const char *switchboard_find_shunner(const Switchboard *board);

berth_v1_Greeting *greeting_new(const berth_v1_Identity *identity, upb_StringView node,
                                bool is_guest, unsigned timeout_ms, upb_Arena *arena);
/* For a greeting that is not understood. */
const char *greeting_explain_mismatch(const berth_v1_Greeting *other, upb_Arena *arena);

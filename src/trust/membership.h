/* What `berth grid` does to the files under BERTH_HOME. Calls block, and are safe beside other
 * processes that do the same. */
#pragma once

#include "trust/trust.h"

/* Makes a grid with this machine as its authority and only member. */
bool membership_found(const char *name, berth_error *error);

/* Adds a member to the roster, and returns its token: one line of printable text. */
const char *membership_invite(const char *name, const upb_StringView *addresses, size_t count,
                              upb_Arena *arena, berth_error *error);

bool membership_remove(const char *name, berth_error *error);

typedef struct {
    const berth_v1_Identity *identity;
    berth_bytes signed_roster;
} Invitation;

/* Fails with the cause if the token is damaged or from a newer Berth, or if this machine is in a
 * grid already. It stores nothing. */
bool membership_read_token(const char *token, Invitation *invitation, upb_Arena *arena,
                           berth_error *error);
bool membership_join(const Invitation *invitation, berth_error *error);

/* Deletes the grid's folder. The authority, whose key nothing can replace, needs `force` while the
 * grid has other members. */
bool membership_leave(bool force, berth_error *error);

/* BERTH_HOME/grid. */
const char *membership_folder(upb_Arena *arena);

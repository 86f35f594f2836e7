/* One Zenoh session under mutual TLS: it either listens, or keeps dialing one address. Zenoh takes
 * its addresses and its access rules only when a session opens, so each dialed address has its own.
 *
 * A session belongs to the loop's thread, where its handlers run. */
#pragma once

#include "base/list.h"
#include "grid/mesh.h"
#include "trust/trust.h"

#include <uv.h>

typedef struct Session Session;

typedef struct {
    const berth_v1_Identity *identity;
    const berth_v1_Roster *roster;
    const char *address;
    bool listens;
    bool answers_scouts;
    unsigned timeout_ms;
} SessionPlan;

typedef struct {
    void (*on_presence)(void *owner, Session *session, const char *other, bool is_there);
    void (*on_message)(void *owner, Session *session, const char *other, berth_bytes message);
    void (*on_failed)(void *owner, Session *session, const berth_error *why);
    void *owner;
} SessionHandlers;

/* Call it before anything below. Fails in a build that has no grid. */
bool sessions_prepare(berth_error *error);

/* The plan is not needed afterwards. */
Session *session_start(uv_loop_t *loop, const SessionPlan *plan, SessionHandlers handlers);
/* No handler runs after this. The loop stays alive for a moment, for its last words to go out. */
void session_end(Session *session);

/* To a session that has been present. */
void session_put(Session *session, const char *other, berth_bytes message);
bool session_is_linked(const Session *session);

/* Blocks. Adds the HOST:PORT, from malloc(), of each of these members that answers on the LAN. */
void sessions_scout(const List *member_ids, List *addresses);

/* A wire to another node, once the two have greeted each other. It carries notices, the streams
 * that this node opens there (its Link), and those that the other opens here.
 *
 * Everything here belongs to the loop's thread. */
#pragma once

#include "base/deferred.h"
#include "grid/session.h"
#include "grid/wire.h"
#include "link/carrier.h"

#include <berth/v1/peer.upb.h>

typedef struct Connection Connection;

typedef struct {
    void (*on_greeted)(void *owner, Connection *connection);
    void (*on_notice)(void *owner, Connection *connection, const berth_v1_Notice *notice);
    /* OPEN, FETCH, INPUT, CREDIT and CANCEL. */
    void (*on_frame)(void *owner, Connection *connection, const Frame *frame);
    /* Once for each `on_greeted`, before the Link's streams get their errors. */
    void (*on_broken)(void *owner, Connection *connection, const char *why);
    void *owner;
} ConnectionHandlers;

struct Connection {
    Link link;
    const berth_v1_Greeting *greeting; /* The other node's. NULL until it has come. */
    List visits;                       /* For `on_frame` to use. Empty after `on_broken`. */

    Session *session;
    char other[40];
    const berth_v1_Greeting *own_greeting;
    ConnectionHandlers handlers;
    Wire wire;
    Deferred *flush;
    upb_Arena *arena;
    bool must_restart;
};

/* `own_greeting` must outlast it. */
Connection *connection_open(uv_loop_t *loop, Session *session, const char *other,
                            const berth_v1_Greeting *own_greeting, ConnectionHandlers handlers);
/* Sends what it still can. */
void connection_close(Connection *connection, const char *why);

void connection_receive(Connection *connection, berth_bytes packet);
/* Sends a heartbeat if one is due, and gives up on a silent node. */
void connection_tick(Connection *connection);

void connection_tell(Connection *connection, berth_bytes notice);
/* EVENT, LAST and TAKEN. */
void connection_reply(Connection *connection, const Frame *frame);

/* False for a node of a version that is too far from this one. Only rosters and addresses pass. */
bool connection_is_understood(const Connection *connection);
unsigned connection_heartbeat_ms(const Connection *connection);
/* It has missed two heartbeats. */
bool connection_is_quiet(const Connection *connection);

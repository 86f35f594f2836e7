/* The grid's parts: peers.c follows the nodes that are there, search.c looks for those that are
 * not, status.c reports, and grid.c drives them. */
#pragma once

#include "grid/contacts.h"
#include "grid/grid.h"
#include "grid/switchboard.h"
#include "grid/tailscale.h"

/* Another node that has greeted this one. */
typedef struct {
    uint64_t id;
    List connections;
    Connection *informed; /* It has carried every announcement since a whole one. */
} Peer;

typedef struct Scouting Scouting;

typedef struct {
    Tailscale *tailscale; /* NULL with discovery off. */
    Scouting *scouting;   /* While the LAN is being asked. */
    List scouted;
    uint64_t next_ask;
    uint64_t pause_ms;
    uint64_t next_look_at_self;
} Search;

struct Grid {
    uv_loop_t *loop;
    upb_Arena *arena;
    Trust *trust;
    uint64_t trust_revision;
    GridHandlers handlers;
    Switchboard board;
    Contacts contacts;
    Search search;
    Directory directory;
    Marker *marker;
    List peers; /* By id. */
    uv_timer_t clock;
    Deferred *step;
    uint64_t started_at;
    uint64_t announced_at;
    bool has_changed;
    bool is_closing;
};

upb_StringView grid_member_id(const Grid *grid);
/* Something has happened that should not wait for the next tick. */
void grid_hasten(Grid *grid);
/* To every peer, or on one connection. */
void grid_tell(Grid *grid, Connection *connection, const berth_v1_Notice *notice);

extern const ConnectionHandlers PEER_HANDLERS;
const berth_v1_Greeting *peer_greeting(const Peer *peer);
/* The one to use now. */
Connection *peer_connection(const Peer *peer);
/* Brings the directory's measurements up to date, and evicts what is stale. */
void peers_measure(Grid *grid);
/* A peer that serves, of that member. */
const Peer *peers_find_member(const Grid *grid, upb_StringView member_id);
void peers_share_roster(Grid *grid, Connection *connection);

void search_open(Grid *grid, bool discovers);
void search_close(Grid *grid);
/* Dials the members that are away. */
void search_step(Grid *grid);
/* A member has gone, so the pauses between searches start short again. */
void search_hasten(Grid *grid);
void search_learn(Grid *grid, const berth_v1_AddressBook *book, upb_StringView from_member);

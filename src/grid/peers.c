#include "grid/grid_private.h"

#include "base/id_map.h"
#include "base/log.h"
#include "grid/announcer.h"
#include "grid/capabilities.h"

#include <stdlib.h>

const berth_v1_Greeting *peer_greeting(const Peer *peer)
{
    return ((const Connection *)peer->connections.items[0])->greeting;
}

static uint64_t cost_of(const Connection *connection)
{
    return connection_is_quiet(connection) ? UINT64_MAX : wire_round_trip(&connection->wire);
}

Connection *peer_connection(const Peer *peer)
{
    Connection *best = peer->connections.items[0];
    for (size_t i = 1; i < peer->connections.count; i++) {
        best =
            cost_of(peer->connections.items[i]) < cost_of(best) ? peer->connections.items[i] : best;
    }
    return best;
}

const Peer *peers_find_member(const Grid *grid, upb_StringView member_id)
{
    for (size_t i = 0; i < grid->peers.count; i++) {
        const berth_v1_Greeting *greeting = peer_greeting(grid->peers.items[i]);
        if (!berth_v1_Greeting_guest(greeting) &&
            upb_StringView_IsEqual(berth_v1_Greeting_member_id(greeting), member_id)) {
            return grid->peers.items[i];
        }
    }
    return NULL;
}

static Peer *peer_of(const Grid *grid, const Connection *connection)
{
    return id_map_find(&grid->peers, berth_v1_Greeting_node_id(connection->greeting));
}

static void measure(const Grid *grid, const Peer *peer, Listing *listing)
{
    const Connection *connection = peer_connection(peer);
    double seconds = (double)wire_round_trip(&connection->wire) / 1e6;
    bool is_here = berth_v1_Greeting_machine(connection->greeting) ==
                   berth_v1_Greeting_machine(grid->board.greeting);
    listing_measure(listing, latency_class_of(is_here, seconds), seconds,
                    connection_is_quiet(connection));
}

void peers_measure(Grid *grid)
{
    uint64_t now = uv_now(grid->loop);
    /* Silence breaks a connection sooner. This is for a node that speaks but does not announce. */
    directory_evict(&grid->directory,
                    2 * (berth_v1_Greeting_timeout_ms(grid->board.greeting) + 1000 +
                         announcer_pause_ms(grid->peers.count)),
                    now);
    for (size_t i = 0; i < grid->peers.count; i++) {
        const Peer *peer = grid->peers.items[i];
        Listing *listing = directory_get(&grid->directory, peer->id);
        if (listing) {
            measure(grid, peer, listing);
        }
    }
}

void peers_share_roster(Grid *grid, Connection *connection)
{
    upb_Arena *arena = upb_Arena_New();
    berth_bytes roster = trust_signed_roster(grid->trust);
    berth_v1_Notice *notice = berth_v1_Notice_new(arena);
    berth_v1_Notice_set_roster(notice, (upb_StringView){roster.data, roster.size});
    grid_tell(grid, connection, notice);
    upb_Arena_Free(arena);
}

static void log_peer(const Connection *connection, berth_log_level level, const char *what,
                     const char *why)
{
    log_line(berth_v1_Greeting_guest(connection->greeting) ? BERTH_LOG_DEBUG : level,
             "grid: %.*s %s%s", BERTH_TEXT_ARGS(berth_v1_Greeting_node(connection->greeting)), what,
             why);
}

static void on_greeted(void *owner, Connection *connection)
{
    Grid *grid = owner;
    uint64_t id = berth_v1_Greeting_node_id(connection->greeting);
    /* Another member's address may be this machine's too, as a container bridge's is. */
    if (id == grid_own_id(grid)) {
        return;
    }
    upb_Arena *arena = upb_Arena_New();
    bool is_understood = connection_is_understood(connection);
    Peer *peer = peer_of(grid, connection);
    if (!peer) {
        peer = BERTH_NEW(Peer);
        peer->id = id;
        id_map_add(&grid->peers, peer);
        log_peer(connection, is_understood ? BERTH_LOG_INFO : BERTH_LOG_WARNING,
                 is_understood ? "is here" : "cannot be used: ",
                 is_understood ? "" : greeting_explain_mismatch(connection->greeting, arena));
    }
    list_add(&peer->connections, connection);
    /* A roster that has not been applied yet may shut this very peer out. */
    if (grid->trust_revision == trust_revision(grid->trust)) {
        peers_share_roster(grid, connection);
    }
    berth_v1_Notice *notice = berth_v1_Notice_new(arena);
    berth_v1_Notice_set_address_book(notice, grid->contacts.book);
    grid_tell(grid, connection, notice);
    grid_note_change(grid);
    grid_hasten(grid);

    upb_Arena_Free(arena);
}

static void take_announcement(Grid *grid, Connection *connection,
                              const berth_v1_Announcement *announcement)
{
    const Peer *peer = peer_of(grid, connection);
    const Listing *before = directory_get(&grid->directory, peer->id);
    bool was_draining = before && berth_v1_Announcement_draining(before->announcement);
    Listing *listing =
        directory_upsert(&grid->directory, peer->id, announcement, uv_now(grid->loop));
    if (listing) {
        measure(grid, peer, listing);
    } else if (!before) {
        link_close(
            &connection->link); /* It was evicted. A new connection starts with a whole one. */
    }
    if (listing && !was_draining && berth_v1_Announcement_draining(announcement)) {
        grid->handlers.on_draining(grid->handlers.owner);
    }
}

static void on_notice(void *owner, Connection *connection, const berth_v1_Notice *notice)
{
    Grid *grid = owner;
    if (!peer_of(grid, connection)) {
        return;
    }
    upb_StringView roster = berth_v1_Notice_roster(notice);
    if (berth_v1_Notice_has_announcement(notice)) {
        take_announcement(grid, connection, berth_v1_Notice_announcement(notice));
    } else if (berth_v1_Notice_has_address_book(notice)) {
        search_learn(grid, berth_v1_Notice_address_book(notice),
                     berth_v1_Greeting_guest(connection->greeting)
                         ? berth_text("")
                         : berth_v1_Greeting_member_id(connection->greeting));
    } else if (roster.size && trust_adopt(grid->trust, (berth_bytes){roster.data, roster.size})) {
        grid_hasten(grid);
    }
}

static void on_frame(void *owner, Connection *connection, const Frame *frame)
{
    const Grid *grid = owner;
    if (grid->board.listen) {
        grid->handlers.on_frame(grid->handlers.owner, connection, frame);
    }
}

static void on_broken(void *owner, Connection *connection, const char *why)
{
    Grid *grid = owner;
    grid->handlers.on_broken(grid->handlers.owner, connection);
    Peer *peer = peer_of(grid, connection);
    if (!peer) {
        return;
    }
    list_remove(&peer->connections, connection);
    if (peer->informed == connection) {
        peer->informed = NULL;
        grid_note_change(grid);
    }
    if (!peer->connections.count) {
        log_peer(connection, grid->is_closing ? BERTH_LOG_DEBUG : BERTH_LOG_INFO, "is away: ", why);
        directory_remove(&grid->directory, peer->id);
        id_map_remove(&grid->peers, peer->id);
        list_free(&peer->connections);
        free(peer);
        /* A node that loses everybody has most likely slept, and meets them again in a moment. */
        grid->started_at = grid->peers.count ? grid->started_at : uv_now(grid->loop);
        if (!grid->peers.count && grid->directory.departed.count > 1) {
            directory_forgive(&grid->directory);
        }
        search_hasten(grid);
    }
}

const ConnectionHandlers PEER_HANDLERS = {on_greeted, on_notice, on_frame, on_broken};

#include "grid/grid_private.h"

#include <stdlib.h>

static berth_v1_GridNode *add_node(const Grid *grid, berth_v1_GridStatus *status,
                                   upb_StringView name, upb_StringView member_id, upb_Arena *arena)
{
    berth_v1_GridNode *node = berth_v1_GridStatus_add_nodes(status, arena);
    berth_v1_GridNode_set_name(node, berth_text_copy(arena, name));
    const berth_v1_Contact *contact = contacts_find(&grid->contacts, member_id);
    size_t count = 0;
    const upb_StringView *addresses = contact ? berth_v1_Contact_addresses(contact, &count) : NULL;
    for (size_t i = 0; i < count; i++) {
        berth_v1_GridNode_add_addresses(node, berth_text_copy(arena, addresses[i]), arena);
    }
    return node;
}

static berth_v1_GridNode *add_live_node(const Grid *grid, berth_v1_GridStatus *status,
                                        const berth_v1_Greeting *greeting, upb_Arena *arena)
{
    upb_StringView name = berth_v1_Greeting_node(greeting);
    berth_v1_GridNode *node =
        add_node(grid, status, name, berth_v1_Greeting_member_id(greeting), arena);
    berth_v1_GridNode_set_version(node,
                                  berth_text_copy(arena, berth_v1_Greeting_version(greeting)));
    const Listing *listing = directory_get(&grid->directory, berth_v1_Greeting_node_id(greeting));
    const char *problem = "it has not announced itself yet";
    if (listing) {
        berth_v1_GridNode_set_latency_class(node, listing->latency_class);
        berth_v1_GridNode_set_round_trip_seconds(node, listing->round_trip_seconds);
        berth_v1_GridNode_set_announcement(node,
                                           BERTH_CLONE(Announcement, listing->announcement, arena));
        problem = berth_v1_Announcement_draining(listing->announcement) ? "draining"
                  : directory_bench_time(&grid->directory, name, uv_now(grid->loop))
                      ? "benched, since it keeps failing"
                      : "";
    }
    berth_v1_GridNode_set_problem(node, berth_text(problem));
    return node;
}

static void add_peer(const Grid *grid, berth_v1_GridStatus *status, const Peer *peer,
                     upb_Arena *arena)
{
    berth_v1_GridNode *node = add_live_node(grid, status, peer_greeting(peer), arena);
    size_t sent = 0;
    size_t received = 0;
    for (size_t i = 0; i < peer->connections.count; i++) {
        const Connection *connection = peer->connections.items[i];
        sent += connection->link.exchanges.count;
        received += connection->visits.count;
    }
    berth_v1_GridNode_set_streams_sent(node, (uint32_t)sent);
    berth_v1_GridNode_set_streams_received(node, (uint32_t)received);
    if (!connection_is_understood(peer_connection(peer))) {
        berth_v1_GridNode_set_problem(
            node, berth_text(greeting_explain_mismatch(peer_greeting(peer), arena)));
    }
}

static int compare_nodes(const void *one, const void *other)
{
    return berth_text_compare(berth_v1_GridNode_name(*(berth_v1_GridNode *const *)one),
                              berth_v1_GridNode_name(*(berth_v1_GridNode *const *)other));
}

static upb_StringView find_problem(const Grid *grid, upb_Arena *arena)
{
    const char *shunner = grid->peers.count ? NULL : switchboard_find_shunner(&grid->board);
    if (grid->board.problem.code) {
        return berth_text_mend(arena, berth_text(grid->board.problem.message));
    }
    return shunner && !grid_is_settling(grid)
               ? berth_text_format(
                     arena, "the node at %s ignores this one, which may have been removed", shunner)
               : berth_text("");
}

void grid_describe(Grid *grid, berth_v1_GridStatus *status, upb_Arena *arena)
{
    berth_v1_GridNode_set_self(add_live_node(grid, status, grid->board.greeting, arena), true);
    for (size_t i = 0; i < grid->peers.count; i++) {
        if (!berth_v1_Greeting_guest(peer_greeting(grid->peers.items[i]))) {
            add_peer(grid, status, grid->peers.items[i], arena);
        }
    }
    size_t count = 0;
    const berth_v1_Member *const *members = berth_v1_Roster_members(grid->board.roster, &count);
    for (size_t i = 0; i < count; i++) {
        upb_StringView id = berth_v1_Member_id(members[i]);
        upb_StringView name = berth_v1_Member_name(members[i]);
        if (i == 0) {
            berth_v1_GridStatus_set_authority(status, berth_text_copy(arena, name));
        }
        if (upb_StringView_IsEqual(id, grid_member_id(grid))) {
            berth_v1_GridStatus_set_member(status, berth_text_copy(arena, name));
        } else if (!peers_find_member(grid, id)) {
            berth_v1_GridNode_set_problem(
                add_node(grid, status, name, id, arena),
                berth_text(contacts_find(&grid->contacts, id) ? "away" : "not seen yet"));
        }
    }
    berth_v1_GridStatus_set_roster_version(status, berth_v1_Roster_version(grid->board.roster));
    berth_v1_GridStatus_set_problem(status, find_problem(grid, arena));
    berth_v1_GridNode **nodes = berth_v1_GridStatus_mutable_nodes(status, &count);
    qsort(nodes + 1, count - 1, sizeof *nodes, compare_nodes);
}

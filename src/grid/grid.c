#include "grid/grid_private.h"

#include "base/id_map.h"
#include "grid/address.h"
#include "grid/announcer.h"

#include <stdlib.h>
#include <sys/param.h>

enum { SETTLING_MS = 1500, TICKS_IN_A_TIMEOUT = 20, LONGEST_TICK_MS = 250 };

upb_StringView grid_member_id(const Grid *grid)
{
    return berth_v1_Greeting_member_id(grid->board.greeting);
}

void grid_tell(Grid *grid, Connection *connection, const berth_v1_Notice *notice)
{
    upb_Arena *arena = upb_Arena_New();
    berth_bytes bytes = BERTH_ENCODE(Notice, notice, arena);
    if (connection) {
        connection_tell(connection, bytes);
    }
    for (size_t i = 0; !connection && i < grid->peers.count; i++) {
        connection_tell(peer_connection(grid->peers.items[i]), bytes);
    }
    upb_Arena_Free(arena);
}

static berth_bytes as_notice(berth_v1_Announcement *announcement, upb_Arena *arena)
{
    berth_v1_Notice *notice = berth_v1_Notice_new(arena);
    berth_v1_Notice_set_announcement(notice, announcement);
    return BERTH_ENCODE(Notice, notice, arena);
}

static void announce(Grid *grid)
{
    upb_Arena *arena = upb_Arena_New();
    berth_v1_Announcement *state = berth_v1_Announcement_new(arena);
    berth_buffer labels = {0};
    grid->has_changed = false;
    grid->announced_at = uv_now(grid->loop);
    grid->handlers.describe(grid->handlers.owner, state, &labels, arena);
    berth_v1_Announcement_set_node(state, berth_v1_Greeting_node(grid->board.greeting));
    MarkSet marks = marks_from_labels(berth_buffer_bytes(&labels));
    const Listing *own = announcer_record(&grid->directory, grid_own_id(grid), state, marks,
                                          grid->announced_at, arena);
    berth_bytes bytes = as_notice(state, arena);
    for (size_t i = 0; i < grid->peers.count && grid->board.listen; i++) {
        Peer *peer = grid->peers.items[i];
        Connection *best = peer_connection(peer);
        if (peer->informed && (peer->informed == best || !connection_is_quiet(peer->informed))) {
            connection_tell(peer->informed, bytes);
        } else if (connection_is_understood(best)) {
            peer->informed = best;
            connection_tell(peer->informed, as_notice(announcer_repeat(own, arena), arena));
        }
    }
    marks_free(&marks);
    berth_buffer_free(&labels);
    upb_Arena_Free(arena);
}

static void step(void *owner)
{
    Grid *grid = owner;
    uint64_t due = grid->announced_at + announcer_pause_ms(grid->peers.count);
    if (grid->has_changed && uv_now(grid->loop) >= due) {
        announce(grid);
    } else if (grid->has_changed) {
        deferred_ask_in(grid->step, due - uv_now(grid->loop));
    }
}

void grid_note_change(Grid *grid)
{
    if (!grid->has_changed) {
        grid->has_changed = true;
        deferred_ask(grid->step);
    }
}

bool grid_is_current(const Grid *grid)
{
    const berth_v1_Identity *identity = trust_identity(grid->trust);
    return identity &&
           upb_StringView_IsEqual(berth_v1_Member_id(berth_v1_Identity_member(identity)),
                                  grid_member_id(grid));
}

static void follow_roster(Grid *grid)
{
    if (grid->trust_revision == trust_revision(grid->trust) || !grid_is_current(grid)) {
        return;
    }
    grid->trust_revision = trust_revision(grid->trust);
    size_t before = grid->peers.count;
    /* First, so that a member who is removed does not hear of later keys. */
    switchboard_admit(&grid->board, trust_roster(grid->trust));
    grid->started_at = grid->peers.count < before ? uv_now(grid->loop) : grid->started_at;
    peers_share_roster(grid, NULL);
}

static void tick(uv_timer_t *clock)
{
    Grid *grid = clock->data;
    trust_refresh(grid->trust);
    follow_roster(grid);
    uint64_t heartbeat_ms = HEARTBEAT_MS;
    for (size_t i = 0; i < grid->peers.count; i++) {
        heartbeat_ms =
            MIN(heartbeat_ms, connection_heartbeat_ms(peer_connection(grid->peers.items[i])));
    }
    if (uv_now(grid->loop) - grid->announced_at >=
        MAX(heartbeat_ms, announcer_pause_ms(grid->peers.count))) {
        announce(grid);
    }
    switchboard_tick(&grid->board);
    peers_measure(grid);
    search_step(grid);
    uint64_t timeout_ms = berth_v1_Greeting_timeout_ms(grid->board.greeting);
    uv_timer_start(clock, tick,
                   MIN(MIN(timeout_ms / TICKS_IN_A_TIMEOUT, heartbeat_ms / 4), LONGEST_TICK_MS), 0);
}

void grid_hasten(Grid *grid)
{
    uv_timer_start(&grid->clock, tick, 0, 0);
}

Grid *grid_open(uv_loop_t *loop, Trust *trust, const berth_v1_Settings *settings,
                GridHandlers handlers, berth_error *error)
{
    upb_Arena *arena = upb_Arena_New();
    const char *wish = berth_text_copy(arena, berth_v1_Settings_grid_listen(settings)).data;
    const char *listen = *wish ? address_claim(wish, arena, error) : NULL;
    if ((*wish && !listen) || !sessions_prepare(error)) {
        upb_Arena_Free(arena);
        return NULL;
    }
    const berth_v1_Identity *identity = BERTH_CLONE(Identity, trust_identity(trust), arena);
    unsigned timeout_ms = (unsigned)(1000 * berth_v1_Settings_peer_timeout_seconds(settings));
    bool discovers = !berth_v1_Settings_no_discovery(settings);
    Grid *grid = BERTH_NEW(Grid);
    *grid = (Grid){
        .loop = loop,
        .arena = arena,
        .trust = trust,
        .trust_revision = trust_revision(trust),
        .handlers = handlers,
        .board = {.loop = loop,
                  .identity = identity,
                  .greeting = greeting_new(identity, berth_v1_Settings_name(settings), !listen,
                                           timeout_ms, arena),
                  .listen = listen,
                  .answers_scouts = discovers,
                  .handlers = PEER_HANDLERS},
        .marker = marker_open(berth_v1_Identity_secret(identity)),
        .step = deferred_open(loop, step, grid),
        .started_at = uv_now(loop),
    };
    grid->board.handlers.owner = grid;
    switchboard_admit(&grid->board, trust_roster(trust));
    search_open(grid, discovers);
    announce(grid);
    uv_timer_init(loop, &grid->clock);
    grid->clock.data = grid;
    grid_hasten(grid);
    return grid;
}

static void free_grid(uv_handle_t *clock)
{
    free(clock->data);
}

void grid_close(Grid *grid)
{
    grid->is_closing = true;
    switchboard_close(&grid->board);
    search_close(grid);
    directory_free(&grid->directory);
    marker_close(grid->marker);
    list_free(&grid->peers);
    deferred_close(grid->step);
    upb_Arena_Free(grid->arena);
    uv_close((uv_handle_t *)&grid->clock, free_grid);
}

bool grid_is_settling(const Grid *grid)
{
    if (uv_now(grid->loop) - grid->started_at >= SETTLING_MS) {
        return false;
    }
    size_t count = 0;
    const berth_v1_Member *const *members = berth_v1_Roster_members(grid->board.roster, &count);
    for (size_t i = 0; i < count; i++) {
        upb_StringView id = berth_v1_Member_id(members[i]);
        bool is_own = upb_StringView_IsEqual(id, grid_member_id(grid));
        bool has_run = contacts_find(&grid->contacts, id) != NULL;
        const Peer *peer = peers_find_member(grid, id);
        bool is_expected = is_own ? has_run && !grid->board.listen : has_run || !grid->peers.count;
        if (peer ? !directory_get(&grid->directory, peer->id) : is_expected) {
            return true;
        }
    }
    return false;
}

size_t grid_count_removals(const Grid *grid)
{
    return grid->board.removals;
}

bool grid_is_sending(const Grid *grid)
{
    const List *connections = &grid->board.connections;
    for (size_t i = 0; i < connections->count; i++) {
        if (wire_has_backlog(&((const Connection *)connections->items[i])->wire)) {
            return true;
        }
    }
    return false;
}

Directory *grid_directory(Grid *grid)
{
    return &grid->directory;
}

Marker *grid_marker(Grid *grid)
{
    return grid->marker;
}

uint64_t grid_own_id(const Grid *grid)
{
    return berth_v1_Greeting_node_id(grid->board.greeting);
}

const char *grid_address(const Grid *grid)
{
    return grid->board.listen ? grid->board.listen : "";
}

bool grid_is_own_member(const Grid *grid, uint64_t node)
{
    const Peer *peer = id_map_find(&grid->peers, node);
    return !peer || upb_StringView_IsEqual(berth_v1_Greeting_member_id(peer_greeting(peer)),
                                           grid_member_id(grid));
}

Link *grid_link(Grid *grid, uint64_t node)
{
    return &peer_connection(id_map_find(&grid->peers, node))->link;
}

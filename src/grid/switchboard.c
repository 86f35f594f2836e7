#include "grid/switchboard.h"

#include "base/log.h"
#include "grid/address.h"
#include "grid/linger.h"
#include "grid/protocol.h"

#include <stdlib.h>
#include <string.h>

/* The listener before may still hold the port for a moment. */
enum { QUIET_FAILURES = 20, MOST_DIALERS = 512 };

typedef struct {
    Session *session;
    char *address;
    bool is_outdated; /* It would not let in every member. */
} Dialer;

berth_v1_Greeting *greeting_new(const berth_v1_Identity *identity, upb_StringView node,
                                bool is_guest, unsigned timeout_ms, upb_Arena *arena)
{
    uint64_t id = 0;
    uv_random(NULL, NULL, &id, sizeof id, 0, NULL);
    berth_v1_Greeting *greeting = berth_v1_Greeting_new(arena);
    berth_v1_Greeting_set_oldest_protocol(greeting, protocols_spoken().oldest);
    berth_v1_Greeting_set_newest_protocol(greeting, protocols_spoken().newest);
    berth_v1_Greeting_set_version(greeting, berth_text(BERTH_VERSION));
    berth_v1_Greeting_set_node_id(greeting, id);
    berth_v1_Greeting_set_node(greeting, node);
    berth_v1_Greeting_set_member_id(greeting,
                                    berth_v1_Member_id(berth_v1_Identity_member(identity)));
    berth_v1_Greeting_set_machine(greeting, address_machine());
    berth_v1_Greeting_set_timeout_ms(greeting, timeout_ms);
    berth_v1_Greeting_set_guest(greeting, is_guest);
    return BERTH_CLONE(Greeting, greeting, arena);
}

const char *greeting_explain_mismatch(const berth_v1_Greeting *other, upb_Arena *arena)
{
    bool is_ahead = berth_v1_Greeting_newest_protocol(other) > protocols_spoken().newest;
    return berth_text_format(arena,
                             "it runs another version (Berth %.*s, protocols %u to %u; this is "
                             "%s, %u to %u), so upgrade %s",
                             BERTH_TEXT_ARGS(berth_v1_Greeting_version(other)),
                             berth_v1_Greeting_oldest_protocol(other),
                             berth_v1_Greeting_newest_protocol(other), BERTH_VERSION,
                             protocols_spoken().oldest, protocols_spoken().newest,
                             is_ahead ? "this machine" : "that one")
        .data;
}

/* With `other` NULL, any of the session's. */
static Connection *find(const Switchboard *board, const Session *session, const char *other)
{
    for (size_t i = 0; i < board->connections.count; i++) {
        Connection *connection = board->connections.items[i];
        if (connection->session == session && (!other || strcmp(connection->other, other) == 0)) {
            return connection;
        }
    }
    return NULL;
}

static void hang_up(Switchboard *board, Connection *connection, const char *why)
{
    list_remove(&board->connections, connection);
    connection_close(connection, why);
}

static void end(Switchboard *board, Session *session, const char *why)
{
    for (Connection *connection; (connection = find(board, session, NULL));) {
        hang_up(board, connection, why);
    }
    session_end(session);
}

static void end_dialer(Switchboard *board, size_t at, const char *why)
{
    Dialer *dialer = list_take(&board->dialers, at);
    end(board, dialer->session, why);
    free(dialer->address);
    free(dialer);
}

static void on_presence(void *owner, Session *session, const char *other, bool is_there)
{
    Switchboard *board = owner;
    Connection *connection = find(board, session, other);
    if (is_there && !connection) {
        list_add(&board->connections,
                 connection_open(board->loop, session, other, board->greeting, board->handlers));
    } else if (!is_there && connection) {
        hang_up(board, connection, "its connection ended");
    }
}

static void on_message(void *owner, Session *session, const char *other, berth_bytes message)
{
    Connection *connection = find(owner, session, other);
    if (connection) {
        connection_receive(connection, message);
    }
}

/* A dialer that failed is left in its place, so that it is not tried again and again. */
static void on_failed(void *owner, Session *session, const berth_error *why)
{
    Switchboard *board = owner;
    if (session != board->listener) {
        log_warning("grid: cannot dial: %s", why->message);
        return;
    }
    if (++board->failures == QUIET_FAILURES) {
        log_error("grid: cannot listen on %s: %s", board->listen, why->message);
    }
    BERTH_FAIL(&board->problem, NETWORK, "cannot listen on %s: %s", board->listen, why->message);
    end(board, session, "");
    board->listener = NULL;
}

static Session *start(Switchboard *board, const char *address, bool listens)
{
    SessionPlan plan = {
        .identity = board->identity,
        .roster = board->roster,
        .address = address,
        .listens = listens,
        .answers_scouts = listens && board->answers_scouts,
        .timeout_ms = berth_v1_Greeting_timeout_ms(board->greeting),
    };
    return session_start(board->loop, &plan,
                         (SessionHandlers){on_presence, on_message, on_failed, board});
}

static void end_all(Switchboard *board, const char *why)
{
    while (board->dialers.count) {
        end_dialer(board, board->dialers.count - 1, why);
    }
    if (board->listener) {
        end(board, board->listener, why);
        board->listener = NULL;
    }
}

static size_t count_removed(const berth_v1_Roster *roster)
{
    size_t count = 0;
    berth_v1_Roster_removed(roster, &count);
    return count;
}

void switchboard_admit(Switchboard *board, const berth_v1_Roster *roster)
{
    bool shuts_out = board->roster && count_removed(roster) != board->removals;
    board->removals = count_removed(roster);
    if (board->arena) {
        upb_Arena_Free(board->arena);
    }
    board->arena = upb_Arena_New();
    board->roster = BERTH_CLONE(Roster, roster, board->arena);
    if (shuts_out) {
        end_all(board, "a member was removed, so the grid's connections are being made anew");
    }
    for (size_t i = 0; i < board->dialers.count; i++) {
        ((Dialer *)board->dialers.items[i])->is_outdated = true;
    }
    switchboard_tick(board);
}

void switchboard_close(Switchboard *board)
{
    end_all(board, "this node is leaving the grid");
    list_free(&board->dialers);
    list_free(&board->connections);
    upb_Arena_Free(board->arena);
}

static bool has_text(const List *texts, const char *text)
{
    for (size_t i = 0; i < texts->count; i++) {
        if (strcmp(texts->items[i], text) == 0) {
            return true;
        }
    }
    return false;
}

void switchboard_dial(Switchboard *board, const List *addresses)
{
    List dialed = {0};
    for (size_t i = board->dialers.count; i-- > 0;) {
        Dialer *dialer = board->dialers.items[i];
        if (find(board, dialer->session, NULL) ||
            (has_text(addresses, dialer->address) && !dialer->is_outdated)) {
            list_add(&dialed, dialer->address);
        } else {
            end_dialer(board, i, "");
        }
    }
    for (size_t i = 0; i < addresses->count && board->dialers.count < MOST_DIALERS; i++) {
        berth_error ignored;
        if (!has_text(&dialed, addresses->items[i]) &&
            address_check(addresses->items[i], &ignored)) {
            Dialer *dialer = BERTH_NEW(Dialer);
            *dialer =
                (Dialer){start(board, addresses->items[i], false), strdup(addresses->items[i])};
            list_add(&board->dialers, dialer);
            list_add(&dialed, dialer->address);
        }
    }
    list_free(&dialed);
}

void switchboard_tick(Switchboard *board)
{
    if (board->listen && !board->listener) {
        board->listener = start(board, board->listen, true);
    } else {
        board->problem.code = 0;
    }
    for (size_t i = 0; i < board->connections.count; i++) {
        connection_tick(board->connections.items[i]);
    }
    if (uv_now(board->loop) >= board->next_linger_check) {
        linger_forbid();
        board->next_linger_check =
            uv_now(board->loop) + (berth_v1_Greeting_timeout_ms(board->greeting) / 3);
    }
}

const char *switchboard_find_shunner(const Switchboard *board)
{
    for (size_t i = 0; i < board->dialers.count; i++) {
        const Dialer *dialer = board->dialers.items[i];
        if (!find(board, dialer->session, NULL) && session_is_linked(dialer->session)) {
            return dialer->address;
        }
    }
    return NULL;
}

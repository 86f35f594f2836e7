#include "grid/connection.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { NOTICES = 0, BEATS_IN_A_TIMEOUT = 5, LEAST_HEARTBEAT_MS = 20 };

static uint64_t now_us(void)
{
    return uv_hrtime() / 1000;
}

/* Frames wait for the end of the loop's turn, so that many streams' tokens share a packet. */
static void queue(Connection *connection, uint64_t channel, const Frame *frame)
{
    wire_send(&connection->wire, channel, frame);
    deferred_ask(connection->flush);
}

void connection_tell(Connection *connection, berth_bytes notice)
{
    queue(connection, NOTICES, &(Frame){.type = FRAME(NOTICE), .payload = notice});
}

/* Both ends number their streams from 1. */
void connection_reply(Connection *connection, const Frame *frame)
{
    queue(connection, (2 * frame->id) + 1, frame);
}

static void transmit_frame(Link *link, const Frame *frame)
{
    queue((Connection *)link, 2 * frame->id, frame);
}

static void shut(Link *link)
{
    ((Connection *)link)->must_restart = true;
    deferred_ask(((Connection *)link)->flush);
}

static void on_link_ended(void *owner, const berth_error *why)
{
}

static void transmit_packet(void *owner, berth_bytes packet)
{
    Connection *connection = owner;
    session_put(connection->session, connection->other, packet);
}

static void on_connected(void *owner)
{
    Connection *connection = owner;
    connection->arena = upb_Arena_New();
    berth_v1_Notice *notice = berth_v1_Notice_new(connection->arena);
    berth_v1_Notice_set_greeting(notice, (berth_v1_Greeting *)connection->own_greeting);
    connection_tell(connection, BERTH_ENCODE(Notice, notice, connection->arena));
}

bool connection_is_understood(const Connection *connection)
{
    const berth_v1_Greeting *own = connection->own_greeting;
    const berth_v1_Greeting *other = connection->greeting;
    return other &&
           berth_v1_Greeting_oldest_protocol(other) <= berth_v1_Greeting_newest_protocol(own) &&
           berth_v1_Greeting_oldest_protocol(own) <= berth_v1_Greeting_newest_protocol(other);
}

static void take_notice(Connection *connection, berth_bytes bytes)
{
    const ConnectionHandlers *to = &connection->handlers;
    upb_Arena *arena = upb_Arena_New();
    const berth_v1_Notice *notice = BERTH_DECODE(Notice, bytes, arena);
    if (notice && !connection->greeting && berth_v1_Notice_has_greeting(notice)) {
        connection->greeting =
            BERTH_CLONE(Greeting, berth_v1_Notice_greeting(notice), connection->arena);
        connection->link =
            (Link){.transmit = transmit_frame, .shut = shut, .on_ended = on_link_ended};
        to->on_greeted(to->owner, connection);
    } else if (notice && connection->greeting &&
               (connection_is_understood(connection) ||
                !berth_v1_Notice_has_announcement(notice))) {
        to->on_notice(to->owner, connection, notice);
    }
    upb_Arena_Free(arena);
}

static void on_frame(void *owner, const Frame *frame)
{
    Connection *connection = owner;
    bool is_reply =
        frame->type == FRAME(EVENT) || frame->type == FRAME(LAST) || frame->type == FRAME(TAKEN);
    if (frame->type == FRAME(NOTICE)) {
        take_notice(connection, frame->payload);
    } else if (connection_is_understood(connection) && is_reply) {
        link_receive(&connection->link, frame);
    } else if (connection_is_understood(connection)) {
        connection->handlers.on_frame(connection->handlers.owner, connection, frame);
    }
}

static void on_broken(void *owner, const char *why)
{
    Connection *connection = owner;
    if (connection->greeting) {
        berth_error error;
        BERTH_FAIL(&error, NODE_LOST, "node '%.*s' was lost: %s",
                   BERTH_TEXT_ARGS(berth_v1_Greeting_node(connection->greeting)), why);
        connection->handlers.on_broken(connection->handlers.owner, connection, why);
        link_end(&connection->link, &error);
        list_free(&connection->visits);
    }
    connection->greeting = NULL;
    connection->must_restart = false;
    upb_Arena_Free(connection->arena);
}

static void flush(void *owner)
{
    Connection *connection = owner;
    if (connection->must_restart) {
        wire_restart(&connection->wire, "its announcements stopped");
    }
    wire_flush(&connection->wire, false, now_us());
}

Connection *connection_open(uv_loop_t *loop, Session *session, const char *other,
                            const berth_v1_Greeting *own_greeting, ConnectionHandlers handlers)
{
    Connection *connection = BERTH_NEW(Connection);
    *connection = (Connection){
        .session = session,
        .own_greeting = own_greeting,
        .handlers = handlers,
        .wire = {transmit_packet, on_connected, on_frame, on_broken, connection},
        .flush = deferred_open(loop, flush, connection),
    };
    snprintf(connection->other, sizeof connection->other, "%s", other);
    wire_restart(&connection->wire, "");
    deferred_ask(connection->flush);
    return connection;
}

void connection_close(Connection *connection, const char *why)
{
    wire_flush(&connection->wire, false, now_us());
    wire_close(&connection->wire, why);
    deferred_close(connection->flush);
    free(connection);
}

void connection_receive(Connection *connection, berth_bytes packet)
{
    wire_receive(&connection->wire, packet, now_us());
    deferred_ask(connection->flush);
}

unsigned connection_heartbeat_ms(const Connection *connection)
{
    unsigned own = berth_v1_Greeting_timeout_ms(connection->own_greeting);
    unsigned other =
        connection->greeting ? berth_v1_Greeting_timeout_ms(connection->greeting) : own;
    return MAX(MIN(own, other) / BEATS_IN_A_TIMEOUT, LEAST_HEARTBEAT_MS);
}

static uint64_t silence_ms(const Connection *connection)
{
    return (now_us() - connection->wire.heard_at) / 1000;
}

bool connection_is_quiet(const Connection *connection)
{
    return silence_ms(connection) > 5ULL * connection_heartbeat_ms(connection) / 2;
}

void connection_tick(Connection *connection)
{
    Wire *wire = &connection->wire;
    if (wire->their_epoch &&
        silence_ms(connection) > berth_v1_Greeting_timeout_ms(connection->own_greeting)) {
        wire_restart(wire, "it fell silent");
    }
    uint64_t now = now_us();
    wire_flush(wire, (now - wire->spoke_at) / 1000 >= connection_heartbeat_ms(connection), now);
}

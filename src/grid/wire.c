#include "grid/wire.h"

#include "base/id_map.h"

#include <berth/v1/peer.upb.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    PACKET_DATA = 15 << 10, /* Several fill one of Zenoh's batches. */
    PACKET_OVERHEAD = 128,
    LITTLE = 2 << 10,
    REPORT_EVERY = 8 << 10,
    LEAST_WINDOW = 2 * REPORT_EVERY,
    FIRST_WINDOW = 64 << 10,
    MOST_WINDOW = 384 << 10,
    MOST_IN_FLIGHT = 512 << 10,
    TOLERATED_QUEUE_US = 20000,
    TRIP_SPAN_US = 4000000,
};

typedef struct {
    uint64_t id;
    berth_buffer bytes;
    size_t at; /* Of an outgoing channel: what has been sent. */
} Channel;

static void free_channel(Channel *channel)
{
    berth_buffer_free(&channel->bytes);
    free(channel);
}

static void free_channels(List *channels)
{
    for (size_t i = 0; i < channels->count; i++) {
        free_channel(channels->items[i]);
    }
    list_free(channels);
}

void wire_close(Wire *wire, const char *why)
{
    bool was_connected = wire->their_epoch != 0;
    wire->their_epoch = 0;
    free_channels(&wire->traffic.outgoing);
    free_channels(&wire->traffic.incoming);
    wire->traffic = (Traffic){.window = FIRST_WINDOW};
    if (was_connected) {
        wire->on_broken(wire->owner, why);
    }
}

void wire_restart(Wire *wire, const char *why)
{
    static _Atomic uint64_t last_epoch;
    wire->epoch = ++last_epoch;
    wire->owes_packet = true;
    wire_close(wire, why);
}

void wire_send(Wire *wire, uint64_t id, const Frame *frame)
{
    if (!wire->their_epoch) {
        return;
    }
    List *outgoing = &wire->traffic.outgoing;
    Channel *channel = NULL;
    for (size_t i = outgoing->count; i-- > 0 && !channel;) {
        channel = ((Channel *)outgoing->items[i])->id == id ? outgoing->items[i] : NULL;
    }
    if (!channel) {
        channel = BERTH_NEW(Channel);
        channel->id = id;
        list_add(outgoing, channel);
    }
    /* A channel that never runs empty must still forget what it has sent. */
    if (channel->at > channel->bytes.size / 2) {
        berth_buffer_drop(&channel->bytes, channel->at);
        channel->at = 0;
    }
    frame_write(frame, &channel->bytes);
}

/* Adds what the window allows, and returns its size. */
static size_t add_pieces(Traffic *traffic, berth_v1_Packet *packet, upb_Arena *arena)
{
    uint64_t in_flight = traffic->sent - traffic->acknowledged;
    size_t size = 0;
    for (int even_large = 0; even_large < 2; even_large++) {
        size_t limit = even_large ? traffic->window : MOST_IN_FLIGHT;
        for (size_t i = 0;
             i < traffic->outgoing.count && size < PACKET_DATA && in_flight < limit;) {
            Channel *channel = traffic->outgoing.items[i];
            size_t left = channel->bytes.size - channel->at;
            if (left > LITTLE && !even_large) {
                i++;
                continue;
            }
            upb_StringView data = {channel->bytes.data + channel->at,
                                   MIN(left, PACKET_DATA - size)};
            berth_v1_Piece *piece = berth_v1_Packet_add_pieces(packet, arena);
            berth_v1_Piece_set_channel(piece, channel->id);
            berth_v1_Piece_set_data(piece, berth_text_copy(arena, data));
            size += data.size;
            channel->at += data.size;
            list_take(&traffic->outgoing, i);
            if (data.size == left) {
                free_channel(channel);
            } else {
                list_add(&traffic->outgoing, channel);
            }
        }
    }
    return size;
}

void wire_flush(Wire *wire, bool must_speak, uint64_t now)
{
    Traffic *traffic = &wire->traffic;
    wire->owes_packet |= must_speak || traffic->received - traffic->reported >= REPORT_EVERY;
    for (size_t size = 1; size && (wire->owes_packet || traffic->outgoing.count);) {
        char space[4096];
        upb_Arena *arena = upb_Arena_Init(space, sizeof space, &upb_alloc_global);
        berth_v1_Packet *packet = berth_v1_Packet_new(arena);
        size = add_pieces(traffic, packet, arena);
        if (size || wire->owes_packet) {
            berth_v1_Packet_set_sender_epoch(packet, wire->epoch);
            berth_v1_Packet_set_receiver_epoch(packet, wire->their_epoch);
            berth_v1_Packet_set_offset(packet, traffic->sent);
            berth_v1_Packet_set_received(packet, traffic->received);
            berth_v1_Packet_set_clock(packet, now);
            berth_v1_Packet_set_echo(packet, wire->their_clock + (now - wire->their_clock_at));
            traffic->sent += size ? size + PACKET_OVERHEAD : 0;
            traffic->reported = traffic->received;
            wire->owes_packet = false;
            wire->spoke_at = now;
            wire->transmit(wire->owner, BERTH_ENCODE(Packet, packet, arena));
        }
        upb_Arena_Free(arena);
    }
}

bool wire_has_backlog(const Wire *wire)
{
    return wire->traffic.outgoing.count > 0;
}

uint64_t wire_round_trip(const Wire *wire)
{
    const uint64_t *least = wire->least_trips;
    return least[0] && least[1] ? MIN(least[0], least[1]) : MAX(least[0], least[1]);
}

static void note_trip(Wire *wire, uint64_t trip, uint64_t acknowledged, uint64_t now)
{
    Traffic *traffic = &wire->traffic;
    bool is_held_back = wire_has_backlog(wire);
    /* While it is held back, the queue that it measures is its own. */
    if (now - wire->span_start > TRIP_SPAN_US && !is_held_back) {
        wire->span_start = now;
        wire->least_trips[1] = wire->least_trips[0];
        wire->least_trips[0] = 0;
    }
    wire->least_trips[0] = wire->least_trips[0] ? MIN(wire->least_trips[0], trip) : trip;
    size_t step = (acknowledged - traffic->acknowledged) / 2;
    if (trip > wire_round_trip(wire) + TOLERATED_QUEUE_US) {
        traffic->window -= MIN(step, traffic->window - LEAST_WINDOW);
    } else if (is_held_back) {
        traffic->window = MIN(traffic->window + step, MOST_WINDOW);
    }
    traffic->acknowledged = acknowledged;
}

static bool take_piece(Wire *wire, const berth_v1_Piece *piece)
{
    List *incoming = &wire->traffic.incoming;
    Channel *channel = id_map_find(incoming, berth_v1_Piece_channel(piece));
    if (!channel) {
        channel = BERTH_NEW(Channel);
        channel->id = berth_v1_Piece_channel(piece);
        id_map_add(incoming, channel);
    }
    upb_StringView data = berth_v1_Piece_data(piece);
    berth_buffer_add(&channel->bytes, data.data, data.size);
    wire->traffic.received += data.size;
    bool ok = frame_read_all(&channel->bytes, wire->on_frame, wire->owner);
    if (!channel->bytes.size) {
        id_map_remove(incoming, channel->id);
        free_channel(channel);
    }
    return ok;
}

/* Returns what is wrong with it, or NULL. */
static const char *take_packet(Wire *wire, const berth_v1_Packet *packet, uint64_t now)
{
    Traffic *traffic = &wire->traffic;
    uint64_t acknowledged = berth_v1_Packet_received(packet);
    if (berth_v1_Packet_offset(packet) != traffic->received ||
        acknowledged < traffic->acknowledged || acknowledged > traffic->sent) {
        return "a message from it was lost";
    }
    wire->heard_at = now;
    uint64_t echo = berth_v1_Packet_echo(packet);
    note_trip(wire, now > echo ? now - echo : 1, acknowledged, now);
    size_t count = 0;
    const berth_v1_Piece *const *pieces = berth_v1_Packet_pieces(packet, &count);
    traffic->received += count ? PACKET_OVERHEAD : 0;
    for (size_t i = 0; i < count; i++) {
        if (!take_piece(wire, pieces[i])) {
            return "a message from it was malformed";
        }
    }
    return NULL;
}

void wire_receive(Wire *wire, berth_bytes bytes, uint64_t now)
{
    char space[2048];
    upb_Arena *arena = upb_Arena_Init(space, sizeof space, &upb_alloc_global);
    const berth_v1_Packet *packet = berth_v1_Packet_parse_ex(bytes.data, bytes.size, NULL,
                                                             kUpb_DecodeOption_AliasString, arena);
    uint64_t epoch = packet ? berth_v1_Packet_sender_epoch(packet) : 0;
    /* This end keeps its own epoch, or each would answer the other's fresh start with another. */
    if (epoch > wire->their_epoch) {
        wire_close(wire, "it gave the connection up");
        wire->their_epoch = epoch;
        wire->heard_at = now;
        wire->on_connected(wire->owner);
    }
    if (epoch && epoch == wire->their_epoch) {
        wire->their_clock = berth_v1_Packet_clock(packet);
        wire->their_clock_at = now;
        bool knows_this_end = berth_v1_Packet_receiver_epoch(packet) == wire->epoch;
        const char *fault = knows_this_end ? take_packet(wire, packet, now) : NULL;
        wire->owes_packet |= !knows_this_end;
        if (fault) {
            wire_restart(wire, fault);
        }
    }
    upb_Arena_Free(arena);
}

/* Frames between two sessions, over messages that arrive in order but may be lost.
 *
 * - Each channel keeps its order. Channels take turns, and one with little to say goes first.
 * - What is in flight stays within a window, which shrinks when it starts to fill a queue on the
 *   way. So a large upload delays nobody by much, and the transport always has room.
 * - A loss, or a fresh start at either end, breaks the connection. A new one follows by itself.
 *
 * It does no I/O and reads no clock. Times are in microseconds. */
#pragma once

#include "base/list.h"
#include "link/frame.h"

typedef struct {
    uint64_t sent;
    uint64_t acknowledged;
    uint64_t received;
    uint64_t reported; /* Of `received`, to the other end. */
    size_t window;
    List outgoing; /* Channels, in the order of their turns. */
    List incoming; /* Channels with part of a frame, by id. */
} Traffic;

typedef struct {
    /* The owner sets these. Of the functions below, the handlers may call only wire_send(). */
    void (*transmit)(void *owner, berth_bytes packet);
    void (*on_connected)(void *owner);
    FrameHandler on_frame;
    void (*on_broken)(void *owner, const char *why);
    void *owner;

    /* The owner reads these. */
    uint64_t their_epoch; /* 0 while there is no connection. */
    uint64_t heard_at;
    uint64_t spoke_at;

    uint64_t epoch;
    Traffic traffic;
    bool owes_packet;
    uint64_t their_clock;
    uint64_t their_clock_at;
    uint64_t least_trips[2]; /* In this span of time, and in the one before. */
    uint64_t span_start;
} Wire;

/* Starts afresh, and breaks the connection if there is one. This is also how a wire begins. */
void wire_restart(Wire *wire, const char *why);
/* Breaks the connection too. */
void wire_close(Wire *wire, const char *why);

/* Queues the frame, if there is a connection. */
void wire_send(Wire *wire, uint64_t channel, const Frame *frame);
void wire_receive(Wire *wire, berth_bytes packet, uint64_t now);
/* Transmits what is due, and at least one packet if `must_speak`. */
void wire_flush(Wire *wire, bool must_speak, uint64_t now);

/* Whether anything that was queued has not been transmitted. */
bool wire_has_backlog(const Wire *wire);

/* The least of the last few seconds. 0 until it has been measured. */
uint64_t wire_round_trip(const Wire *wire);

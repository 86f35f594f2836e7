/* berth.v1.Frame as a plain struct, and its form on a socket. */
#pragma once

#include <berth/codec.h>
#include <berth/v1/link.upb.h>

#define FRAME(type) berth_v1_FRAME_TYPE_##type

typedef struct {
    berth_v1_FrameType type;
    uint64_t id;
    uint64_t model;
    uint64_t credit;
    berth_bytes payload;
} Frame;

/* The payload is borrowed for the call. */
typedef void (*FrameHandler)(void *owner, const Frame *frame);

void frame_write(const Frame *frame, berth_buffer *out);

/* Hands over each whole frame in `input` and drops it. False if the bytes are not frames. */
bool frame_read_all(berth_buffer *input, FrameHandler handler, void *owner);

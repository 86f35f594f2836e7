/* Reads frames from either end of a worker's socket. */
#pragma once

#include "link/frame.h"

#include <uv.h>

typedef struct {
    uv_pipe_t pipe;
    berth_buffer input; /* The owner frees it. */
    FrameHandler on_frame;
    /* The other side closed, or sent what is not a frame. Reading has stopped. */
    void (*on_end)(void *owner);
    void *owner;
} FramePipe;

/* `pipe` must be open. */
void frame_pipe_start(FramePipe *pipe);

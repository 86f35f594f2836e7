#include "link/frame_pipe.h"

static void on_allocate(uv_handle_t *handle, size_t suggested, uv_buf_t *space)
{
    FramePipe *pipe = (FramePipe *)handle;
    *space = uv_buf_init(berth_buffer_reserve(&pipe->input, suggested), (unsigned)suggested);
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *space)
{
    FramePipe *pipe = (FramePipe *)stream;
    pipe->input.size += size > 0 ? size : 0;
    if (size < 0 || !frame_read_all(&pipe->input, pipe->on_frame, pipe->owner)) {
        uv_read_stop(stream);
        pipe->on_end(pipe->owner);
    }
}

void frame_pipe_start(FramePipe *pipe)
{
    uv_read_start((uv_stream_t *)&pipe->pipe, on_allocate, on_read);
}

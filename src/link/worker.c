/* The carrier for an engine in a worker process. The link ends once the process is gone and
 * everything that it wrote has been read. */
#include "link/worker.h"

#include "base/install.h"
#include "base/log.h"
#include "link/carrier.h"
#include "link/frame_pipe.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    Link link;
    uv_process_t process;
    FramePipe socket;
    int open_handles;
    bool stopped_by_us;
    berth_error why;
} Carrier;

typedef struct {
    uv_write_t request;
    berth_buffer bytes;
} Write;

static void on_closed(uv_handle_t *handle)
{
    Carrier *carrier = handle->data;
    if (--carrier->open_handles == 0) {
        link_end(&carrier->link, &carrier->why);
        berth_buffer_free(&carrier->socket.input);
        free(carrier);
    }
}

static void kill_worker(Carrier *carrier)
{
    if (uv_is_active((uv_handle_t *)&carrier->process)) {
        uv_process_kill(&carrier->process, SIGKILL);
    }
}

static void on_exit_of_worker(uv_process_t *process, int64_t status, int signal)
{
    Carrier *carrier = process->data;
    carrier->link.dying = true;
    if (carrier->stopped_by_us) {
        BERTH_FAIL(&carrier->why, SHUTTING_DOWN, "the engine was stopped");
    } else if (signal) {
        BERTH_FAIL(&carrier->why, WORKER_DIED,
                   "the engine's worker process died of signal %d (%s); Berth's log has its last "
                   "words, and the next request gets a new worker",
                   signal, strsignal(signal));
    } else {
        BERTH_FAIL(&carrier->why, WORKER_DIED,
                   "the engine's worker process exited with status %d; Berth's log has its last "
                   "words, and the next request gets a new worker",
                   (int)status);
    }
    /* A process that the worker left behind may hold the socket open. What is there to read
     * still arrives. */
    uv_os_fd_t socket = -1;
    if (uv_fileno((uv_handle_t *)&carrier->socket.pipe, &socket) == 0) {
        shutdown(socket, SHUT_RD);
    }
    uv_close((uv_handle_t *)process, on_closed);
}

static void on_socket_end(void *owner)
{
    Carrier *carrier = owner;
    carrier->link.dying = true;
    kill_worker(carrier);
    uv_close((uv_handle_t *)&carrier->socket.pipe, on_closed);
}

static void on_frame(void *owner, const Frame *frame)
{
    link_receive(owner, frame);
}

/* A failed write means that the worker is gone, which reading finds out too. */
static void on_written(uv_write_t *request, int status)
{
    berth_buffer_free(&((Write *)request)->bytes);
    free(request);
}

static void transmit(Link *link, const Frame *frame)
{
    uv_stream_t *socket = (uv_stream_t *)&((Carrier *)link)->socket.pipe;
    Write *write = BERTH_NEW(Write);
    frame_write(frame, &write->bytes);
    uv_buf_t bytes = uv_buf_init(write->bytes.data, (unsigned)write->bytes.size);
    int status = uv_write(&write->request, socket, &bytes, 1, on_written);
    if (status != 0) {
        on_written(&write->request, status);
    }
}

static void shut(Link *link)
{
    Carrier *carrier = (Carrier *)link;
    carrier->stopped_by_us = true;
    kill_worker(carrier);
}

static bool spawn(Carrier *carrier, uv_loop_t *loop, const char *source)
{
    upb_Arena *arena = upb_Arena_New();
    const char *program = install_path(arena, WORKER_PROGRAM);
    const char *arguments[] = {program, source, berth_text_format(arena, "%d", log_level()).data,
                               NULL};
    uv_stdio_container_t descriptors[] = {
        {.flags = UV_IGNORE},
        {.flags = UV_INHERIT_FD, .data.fd = STDERR_FILENO}, /* Standard output is the user's. */
        {.flags = UV_INHERIT_FD, .data.fd = STDERR_FILENO},
        [WORKER_SOCKET] = {.flags = UV_CREATE_PIPE | UV_READABLE_PIPE | UV_WRITABLE_PIPE,
                           .data.stream = (uv_stream_t *)&carrier->socket.pipe},
    };
    uv_process_options_t options = {
        .file = program,
        .args = (char **)arguments,
        .stdio = descriptors,
        .stdio_count = COUNT_OF(descriptors),
        .exit_cb = on_exit_of_worker,
    };
    int status = uv_spawn(loop, &carrier->process, &options);
    if (status != 0) {
        BERTH_FAIL(&carrier->why, WORKER_DIED, "cannot start %s: %s", program, uv_strerror(status));
    }
    upb_Arena_Free(arena);
    return status == 0;
}

Link *link_to_worker(uv_loop_t *loop, const char *source, LinkEnded on_ended, void *owner)
{
    Carrier *carrier = BERTH_NEW(Carrier);
    carrier->link =
        (Link){.transmit = transmit, .shut = shut, .on_ended = on_ended, .owner = owner};
    carrier->socket = (FramePipe){.on_frame = on_frame, .on_end = on_socket_end, .owner = carrier};
    carrier->open_handles = 2;
    uv_pipe_init(loop, &carrier->socket.pipe, false);
    bool started = spawn(carrier, loop, source);
    carrier->process.data = carrier;
    carrier->socket.pipe.data = carrier;
    if (started) {
        carrier->link.worker_pid = carrier->process.pid;
        frame_pipe_start(&carrier->socket);
    } else {
        uv_close((uv_handle_t *)&carrier->process, on_closed);
        on_socket_end(carrier);
    }
    return &carrier->link;
}

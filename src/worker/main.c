/* berth-worker: hosts one engine for a node, and dies with it. */
#include "base/log.h"
#include "link/frame_pipe.h"
#include "link/host.h"
#include "link/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

typedef struct {
    const char *source;
    FramePipe socket;
    uv_mutex_t writing;
    Host *host; /* NULL until the engine has passed its check. */
} Worker;

/* Engines' threads write for themselves, which saves a wake-up for each token. They never wait
 * long, since the node always reads: credit is what bounds a stream. */
static void write_frame(void *owner, const Frame *frame)
{
    Worker *worker = owner;
    berth_buffer bytes = {0};
    frame_write(frame, &bytes);
    uv_mutex_lock(&worker->writing);
    for (size_t at = 0; at < bytes.size;) {
        ssize_t written = write(WORKER_SOCKET, bytes.data + at, bytes.size - at);
        if (written >= 0) {
            at += written;
        } else if (errno == EAGAIN || errno == EINTR) {
            poll(&(struct pollfd){.fd = WORKER_SOCKET, .events = POLLOUT}, 1, -1);
        } else {
            _exit(EXIT_SUCCESS);
        }
    }
    uv_mutex_unlock(&worker->writing);
    berth_buffer_free(&bytes);
}

static void describe(Worker *worker, const Frame *frame)
{
    upb_Arena *arena = upb_Arena_New();
    berth_error error;
    Plugin *plugin = plugin_open(worker->source, &error);
    berth_v1_EngineInfo *info = plugin ? plugin_describe(plugin, frame->payload, arena)
                                       : plugin_describe_failure(&error, arena);
    berth_v1_Reply *reply = berth_v1_Reply_new(arena);
    berth_v1_Reply_set_engine(reply, info);
    write_frame(worker, &(Frame){.type = FRAME(LAST),
                                 .id = frame->id,
                                 .payload = BERTH_ENCODE(Reply, reply, arena)});
    if (berth_v1_EngineInfo_has_problem(info)) {
        _exit(EXIT_FAILURE);
    }
    worker->host = host_open(uv_default_loop(), plugin, write_frame, worker);
    plugin_release(plugin);
    upb_Arena_Free(arena);
}

static void on_frame(void *owner, const Frame *frame)
{
    Worker *worker = owner;
    if (worker->host) {
        host_receive(worker->host, frame);
    } else {
        describe(worker, frame);
    }
}

/* Not exit(): the engine's threads are still running, and its destructors could hang. */
static void on_node_gone(void *owner)
{
    _exit(EXIT_SUCCESS);
}

int main(int argc, char **argv)
{
    if (argc != 3 || fcntl(WORKER_SOCKET, F_SETFD, FD_CLOEXEC) != 0) {
        fputs("berth-worker is started by Berth, not by hand\n", stderr);
        return 2;
    }
#ifdef __linux__
    /* For a worker that is too stuck to see its socket close. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
    /* A terminal and a service manager signal the whole group, but the node decides when its
     * streams are over. */
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    /* As NVML numbers them, which is how the node read CUDA_VISIBLE_DEVICES. */
    setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", false);
    log_set_level((berth_log_level)strtol(argv[2], NULL, 10));

    static Worker worker = {.socket = {.on_frame = on_frame, .on_end = on_node_gone}};
    worker.source = argv[1];
    worker.socket.owner = &worker;
    uv_mutex_init(&worker.writing);
    uv_pipe_init(uv_default_loop(), &worker.socket.pipe, false);
    uv_pipe_open(&worker.socket.pipe, WORKER_SOCKET);
    frame_pipe_start(&worker.socket);
    return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}

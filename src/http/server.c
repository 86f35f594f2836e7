#include "http/server_private.h"

#include "base/sockets.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    SILENT_CLIENT_SECONDS = 120,
    /* Connections beyond the limit are still accepted, so that they can be told why not. */
    SPARE_CONNECTIONS = 256,
    LAST_TURNS = 64,
};

static void pump(void *owner)
{
    Server *server = owner;
    uint64_t soonest = UINT64_MAX;
    for (size_t i = 0; i < server->listeners.count; i++) {
        struct MHD_Daemon *daemon = ((Listener *)server->listeners.items[i])->daemon;
        MHD_run(daemon);
        uint64_t timeout = 0;
        soonest = MHD_get_timeout64(daemon, &timeout) == MHD_YES ? MIN(soonest, timeout) : soonest;
    }
    if (soonest == 0) {
        deferred_ask(server->pump);
    } else if (soonest != UINT64_MAX) {
        deferred_ask_in(server->pump, soonest);
    }
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    pump(poll->data);
}

static void on_connection(void *owner, struct MHD_Connection *connection, void **context,
                          enum MHD_ConnectionNotificationCode what)
{
    ((Server *)owner)->connections += what == MHD_CONNECTION_NOTIFY_STARTED ? 1 : -1;
}

/* Returns whether only this machine can reach the socket. */
static bool name_listener(Listener *listener, int fd, upb_Arena *arena)
{
    SocketName name = socket_name(fd);
    const char *host = name.host;
    const char *format = strchr(host, ':') ? "http://[%s]:%s" : "http://%s:%s";
    const char *near = strcmp(host, "0.0.0.0") == 0 ? "127.0.0.1"
                       : strcmp(host, "::") == 0    ? "::1"
                                                    : host;
    listener->url = berth_text_format(arena, format, host, name.port).data;
    listener->local_url = berth_text_format(arena, format, near, name.port).data;
    return strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0;
}

static bool add_listener(Server *server, const char *address, bool *is_exposed, berth_error *error)
{
    int fd = socket_listen(address, "listen", server->arena, error);
    if (fd < 0) {
        return false;
    }
    unsigned most = berth_v1_Settings_max_connections(server->core->settings) + SPARE_CONNECTIONS;
    struct MHD_Daemon *daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_TURBO, 0, NULL, NULL, intake_receive,
        server, MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_CONNECTION_LIMIT, most,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)SILENT_CLIENT_SECONDS, MHD_OPTION_NOTIFY_COMPLETED,
        intake_finish, server, MHD_OPTION_NOTIFY_CONNECTION, on_connection, server, MHD_OPTION_END);
    if (!daemon) {
        return BERTH_FAIL(error, NETWORK, "cannot serve on %s: %s", address, strerror(errno));
    }
    Listener *listener = BERTH_NEW(Listener);
    listener->daemon = daemon;
    *is_exposed |= !name_listener(listener, fd, server->arena);
    uv_poll_init(server->core->loop, &listener->poll,
                 MHD_get_daemon_info(daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    listener->poll.data = server;
    uv_poll_start(&listener->poll, UV_READABLE, on_ready);
    list_add(&server->listeners, listener);
    return true;
}

Server *server_open(Core *core, berth_error *error)
{
    /* The usual soft limit of 1,024 descriptors is below max_connections. */
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = MAX(files.rlim_cur, MIN(files.rlim_max, 1 << 20));
    setrlimit(RLIMIT_NOFILE, &files);

    Server *server = BERTH_NEW(Server);
    *server = (Server){.core = core, .arena = upb_Arena_New()};
    server->pump = deferred_open(core->loop, pump, server);
    size_t count = 0;
    const upb_StringView *addresses = berth_v1_Settings_listen(core->settings, &count);
    bool is_exposed = false;
    bool ok = true;
    for (size_t i = 0; i < count && ok; i++) {
        ok = add_listener(server, berth_text_copy(server->arena, addresses[i]).data, &is_exposed,
                          error);
    }
    if (!ok || !guard_choose_key(server, is_exposed, error)) {
        server_close(server);
        return NULL;
    }
    return server;
}

const char *server_url(const Server *server, size_t index)
{
    return index < server->listeners.count ? ((Listener *)server->listeners.items[index])->url
                                           : NULL;
}

const char *server_local_url(const Server *server)
{
    return ((Listener *)server->listeners.items[0])->local_url;
}

const char *server_key(const Server *server)
{
    return server->key;
}

bool server_key_is_generated(const Server *server)
{
    return server->key_is_generated;
}

const char *server_command_key(const Server *server)
{
    return server->key ? server->key : server->run_secret;
}

void server_stop_listening(Server *server)
{
    for (size_t i = 0; i < server->listeners.count; i++) {
        int fd = MHD_quiesce_daemon(((Listener *)server->listeners.items[i])->daemon);
        if (fd >= 0) {
            close(fd);
        }
    }
}

bool server_is_sending(const void *server)
{
    const List *exchanges = &((const Server *)server)->exchanges;
    for (size_t i = 0; i < exchanges->count; i++) {
        if (((const Exchange *)exchanges->items[i])->is_complete) {
            return true;
        }
    }
    return false;
}

static void free_listener(uv_handle_t *poll)
{
    free(poll);
}

void server_close(Server *server)
{
    /* libmicrohttpd cannot stop with a connection suspended, and the last errors should go out. */
    for (size_t i = 0; i < server->exchanges.count;) {
        Exchange *exchange = server->exchanges.items[i];
        if (exchange->is_parsing) {
            uv_run(server->core->loop, UV_RUN_ONCE);
            i = 0;
            continue;
        }
        exchange->is_gone |= !exchange->is_complete;
        exchange_abandon(exchange);
        exchange_wake(exchange);
        i++;
    }
    /* A turn writes one chunk of an answer, and the answer's end is a chunk of its own. */
    for (int turn = 0; turn < LAST_TURNS && server->exchanges.count; turn++) {
        pump(server);
    }
    for (size_t i = 0; i < server->listeners.count; i++) {
        Listener *listener = server->listeners.items[i];
        uv_close((uv_handle_t *)&listener->poll, free_listener);
        MHD_stop_daemon(listener->daemon);
    }
    deferred_close(server->pump);
    list_free(&server->listeners);
    list_free(&server->exchanges);
    upb_Arena_Free(server->arena);
    free(server);
}

#include "base/sockets.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

struct addrinfo *socket_resolve(const char *address, upb_Arena *arena, berth_error *error)
{
    const char *colon = strrchr(address, ':');
    char *end = NULL;
    if (!colon || strtoul(colon + 1, &end, 10) > UINT16_MAX || end == colon + 1 || *end ||
        strchr(address, '/')) {
        BERTH_FAIL(error, INVALID_SETTING, "'%s' is not HOST:PORT", address);
        return NULL;
    }
    upb_StringView host = {address, (size_t)(colon - address)};
    if (host.size >= 2 && host.data[0] == '[') {
        host = (upb_StringView){host.data + 1, host.size - 2};
    }
    struct addrinfo *found = NULL;
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int status = getaddrinfo(host.size ? berth_text_copy(arena, host).data : "0.0.0.0", colon + 1,
                             &hints, &found);
    if (status != 0) {
        BERTH_FAIL(error, INVALID_SETTING, "%s: %s", address, gai_strerror(status));
    }
    return found;
}

int socket_listen(const char *address, const char *flag, upb_Arena *arena, berth_error *error)
{
    struct addrinfo *found = socket_resolve(address, arena, error);
    if (!found) {
        berth_error_wrap(error, "%s", flag);
        return -1;
    }
    int on = 1;
    int fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (found->ai_family == AF_INET6) {
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on);
    }
    if (fd < 0 || bind(fd, found->ai_addr, found->ai_addrlen) != 0 || listen(fd, SOMAXCONN) != 0) {
        BERTH_FAIL(error, NETWORK, "cannot listen on %s: %s; %schoose another with --%s", address,
                   strerror(errno), errno == EADDRINUSE ? "stop what is there, or " : "", flag);
        if (fd >= 0) {
            close(fd);
        }
        fd = -1;
    }
    freeaddrinfo(found);
    return fd;
}

SocketName socket_name(int socket)
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    getsockname(socket, (struct sockaddr *)&address, &size);
    SocketName name = {"", ""};
    getnameinfo((struct sockaddr *)&address, size, name.host, sizeof name.host, name.port,
                sizeof name.port, NI_NUMERICHOST | NI_NUMERICSERV);
    return name;
}

const char *machine_name(upb_Arena *arena)
{
    char host[UV_MAXHOSTNAMESIZE] = "localhost";
    size_t size = sizeof host;
    uv_os_gethostname(host, &size);
    return berth_text_mend(arena, berth_text(host)).data;
}

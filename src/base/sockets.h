/* TCP sockets by HOST:PORT. Every call may block, to look a name up. */
#pragma once

#include <berth/codec.h>
#include <netdb.h>

/* Free it with freeaddrinfo(). An empty host is every IPv4 address. */
struct addrinfo *socket_resolve(const char *address, upb_Arena *arena, berth_error *error);

/* A socket that does not block, or -1 with an error that names the `flag` to change. */
int socket_listen(const char *address, const char *flag, upb_Arena *arena, berth_error *error);

typedef struct {
    char host[NI_MAXHOST];
    char port[NI_MAXSERV];
} SocketName;
/* Its own end, in numbers. */
SocketName socket_name(int socket);

const char *machine_name(upb_Arena *arena);

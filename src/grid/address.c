#include "grid/address.h"

#include "base/sockets.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

enum { LONGEST_ADDRESS = 270 };

bool address_check(const char *address, berth_error *error)
{
    bool is_bracketed = *address == '[';
    size_t host = is_bracketed ? strspn(address + 1, "0123456789abcdefABCDEF:.")
                               : strspn(address, NAME_LETTERS);
    const char *rest = address + is_bracketed + host;
    const char *separator = is_bracketed ? "]:" : ":";
    const char *port = strncmp(rest, separator, strlen(separator)) ? "" : rest + strlen(separator);
    return (host && *port && !port[strspn(port, "0123456789")] &&
            strtoul(port, NULL, 10) <= UINT16_MAX && strlen(address) <= LONGEST_ADDRESS) ||
           BERTH_FAIL(error, INVALID_SETTING, "'%s' is not HOST:PORT", address);
}

const char *address_at(const char *address, const char *host, upb_Arena *arena)
{
    return berth_text_format(arena, strchr(host, ':') ? "[%s]%s" : "%s%s", host,
                             strrchr(address, ':'))
        .data;
}

const char *address_claim(const char *listen, upb_Arena *arena, berth_error *error)
{
    int socket = socket_listen(listen, "grid-listen", arena, error);
    if (socket < 0) {
        return NULL;
    }
    SocketName name = socket_name(socket);
    close(socket);
    return address_at(berth_text_format(arena, ":%s", name.port).data, name.host, arena);
}

/* A link-local IPv6 address means nothing without its interface, which Zenoh cannot be told. */
static void list_interfaces(bool with_ipv6, upb_Arena *arena, List *hosts)
{
    uv_interface_address_t *interfaces = NULL;
    int count = 0;
    uv_interface_addresses(&interfaces, &count);
    for (int i = 0; i < count; i++) {
        char host[64] = "";
        uv_ip_name((struct sockaddr *)&interfaces[i].address, host, sizeof host);
        if (!interfaces[i].is_internal && (with_ipv6 || !strchr(host, ':')) &&
            strncmp(host, "fe80:", 5) != 0) {
            list_add(hosts, (void *)berth_text_copy(arena, berth_text(host)).data);
        }
    }
    uv_free_interface_addresses(interfaces, count);
}

void address_list_own(const char *listen, upb_Arena *arena, List *addresses)
{
    bool is_any_ipv6 = strncmp(listen, "[::]:", 5) == 0;
    if (!is_any_ipv6 && strncmp(listen, "0.0.0.0:", 8) != 0) {
        list_add(addresses, (void *)berth_text_copy(arena, berth_text(listen)).data);
        return;
    }
    List hosts = {0};
    list_interfaces(is_any_ipv6, arena, &hosts);
    if (!hosts.count) {
        list_add(&hosts, "127.0.0.1");
    }
    for (size_t i = 0; i < hosts.count; i++) {
        list_add(addresses, (void *)address_at(listen, hosts.items[i], arena));
    }
    list_free(&hosts);
}

uint64_t address_machine(void)
{
    upb_Arena *arena = upb_Arena_New();
    List parts = {0};
    list_add(&parts, (void *)machine_name(arena));
    list_interfaces(false, arena, &parts);
    uint64_t hash = 0;
    for (size_t i = 0; i < parts.count; i++) {
        for (const char *letter = parts.items[i]; *letter; letter++) {
            hash = (hash * 131) + (uint8_t)*letter;
        }
    }
    list_free(&parts);
    upb_Arena_Free(arena);
    return hash;
}

/* Where nodes listen. An address is HOST:PORT, with an IPv6 host in brackets. */
#pragma once

#include "base/list.h"

#include <berth/codec.h>

#define USUAL_GRID_LISTEN "0.0.0.0:7712"

/* Also makes sure that it holds nothing that Zenoh would read as an option. */
bool address_check(const char *address, berth_error *error);

/* The port of a checked address at another host. */
const char *address_at(const char *address, const char *host, upb_Arena *arena);

/* Makes sure that the address is free, and returns it with a real port in place of 0. */
const char *address_claim(const char *listen, upb_Arena *arena, berth_error *error);

/* Adds the addresses, in the arena, at which others can reach a listener on this machine. */
void address_list_own(const char *listen, upb_Arena *arena, List *addresses);

/* Equal for processes that share a host name and their network interfaces. */
uint64_t address_machine(void);

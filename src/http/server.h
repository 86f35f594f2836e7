/* The HTTP front of a Core: libmicrohttpd, driven by the Core's loop. */
#pragma once

#include "dispatch/core.h"

typedef struct Server Server;

/* Listens on every address in the settings. */
Server *server_open(Core *core, berth_error *error);

/* "http://127.0.0.1:7711", for each address; NULL after the last. */
const char *server_url(const Server *server, size_t index);
/* The first address, in a form that this machine can connect to. */
const char *server_local_url(const Server *server);
/* Whether requests need a key: the owner's, or a named one. */
bool server_requires_key(const Server *server);
/* The owner's key. NULL if there is none. */
const char *server_key(const Server *server);
/* Whether Berth made that key itself. */
bool server_key_is_generated(const Server *server);
/* What commands on this machine send: the owner's key, or else one that lasts for this run. */
const char *server_command_key(const Server *server);

/* Takes no more connections. Those that are open go on. */
void server_stop_listening(Server *server);
/* Whether a finished response has yet to go out. */
bool server_is_sending(const void *server);

/* After core_stop(). Run the loop once more, for its handles to close. */
void server_close(Server *server);

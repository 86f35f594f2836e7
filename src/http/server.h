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
/* NULL if none is needed. */
const char *server_key(const Server *server);
/* Whether Berth made that key itself. */
bool server_key_is_generated(const Server *server);

/* Takes no more connections. Those that are open go on. */
void server_stop_listening(Server *server);

/* After core_stop(). Run the loop once more, for its handles to close. */
void server_close(Server *server);

/* How commands find the running `berth serve`, and talk to it.
 *
 * The daemon writes its address and key to BERTH_HOME/daemon and holds a lock on that file, so a
 * stale file never sends the key to whatever has the port now. */
#pragma once

#include "base/schema.h"

#include <signal.h>

/* The lock lasts as long as this process. Does nothing if another daemon has it. */
void daemon_advertise(const char *url, const char *key);

typedef struct {
    const char *url;
    const char *key;
} Daemon;

bool daemon_find(Daemon *daemon, upb_Arena *arena);

const berth_v1_Answer *daemon_ask(const Daemon *daemon, const berth_v1_Query *query,
                                  upb_Arena *arena, berth_error *error);

typedef struct {
    void (*on_event)(void *owner, const berth_v1_Event *event);
    void *owner;
    const volatile sig_atomic_t *interrupted; /* Once set, the stream fails with `cancelled`. */
} StreamReader;

/* Hands over each event but `error`, which fails the call. */
bool daemon_stream(const Daemon *daemon, const berth_v1_Request *request,
                   const StreamReader *reader, berth_error *error);

/* The nodes that have one model, as an Origin. Where one fails, the next goes on from there. */
#pragma once

#include "pull/guest.h"
#include "pull/holding.h"

typedef struct {
    Origin origin;
    List files; /* RemoteFile, in the model's order. */

    Guest *guest;
    upb_StringView digest;
    List nodes; /* The first one sends. */
} Senders;

/* `chosen` has been checked, and sends first. Unless it is `alone`, any peer that has its digest
 * may stand in, whatever it calls the model. */
void senders_open(Senders *senders, Guest *guest, const Holding *chosen, bool alone,
                  const Progress *progress, upb_Arena *arena);
void senders_close(Senders *senders);

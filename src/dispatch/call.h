/* One request from start to end, by the stream contract of link/link.h. */
#pragma once

#include "dispatch/core.h"

typedef struct Call Call;

/* A refused request returns NULL and never calls back. Otherwise the call is good until its last
 * event. `request` is changed, using its arena, and is not needed afterwards. */
Call *call_open(Core *core, berth_v1_Request *request, upb_Arena *arena, EventHandler on_event,
                void *owner, berth_error *error);

/* Takes an encoded Input. If it cannot be delivered, the call ends in an error. */
void call_send(Call *call, berth_bytes input);

/* While paused, only the events that were already under way arrive. */
void call_pause(Call *call, bool paused);

/* The last event still comes. */
void call_cancel(Call *call);

/* Cancels, for a reader that is gone: no more events come. */
void call_abandon(Call *call);

/* One request from start to end, by the stream contract of link/link.h: it is placed, tried
 * elsewhere after a refusal, and resumed after a failure. */
#pragma once

#include "dispatch/core.h"

typedef struct Call Call;

/* A refused request returns NULL and never calls back. Otherwise the call is good until its last
 * event. `request` is changed, using its arena, and is not needed afterwards. */
Call *call_open(Core *core, berth_v1_Request *request, upb_Arena *arena, EventHandler on_event,
                void *owner, berth_error *error);

/* For a request that another node has placed here. It is never passed on, or tried again. */
Call *call_open_here(Core *core, berth_v1_Request *request, upb_Arena *arena, EventHandler on_event,
                     void *owner, berth_error *error);

/* A sender that can wait does so from this backlog on. At four times as much, the call fails. */
enum { INPUT_WINDOW = 4 << 20 };

/* Takes an encoded Input. If it cannot be delivered, the call ends in an error. */
void call_send(Call *call, berth_bytes input);
/* Bytes of input that have not reached the engine yet. */
size_t call_backlog(const Call *call);

/* While paused, only the events that were already under way arrive. */
void call_pause(Call *call, bool paused);

/* The last event still comes. */
void call_cancel(Call *call);

/* Cancels, for a reader that is gone: no more events come. */
void call_abandon(Call *call);

/* Another node has begun to drain, or this Core to stop. */
void calls_reconsider(void *core);

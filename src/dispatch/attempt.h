/* One try at a request, on this node or on another. All zeros is an attempt that is not running. */
#pragma once

#include "dispatch/place.h"

typedef struct {
    Ticket *ticket;
    Link *link;
    uint64_t stream;

    /* These last until the next start. */
    uint64_t node; /* 0 outside a grid. */
    upb_StringView node_name;
    Reservation reservation;
    bool is_unheard; /* The node had gone quiet before this began, and has not answered it. */
} Attempt;

/* `request` is changed, using `scratch`. Names are kept in `arena`. It fails only if this node
 * refuses at once, and then `node` is set all the same. */
bool attempt_start(Attempt *attempt, Core *core, const Plan *plan, berth_v1_Request *request,
                   EventHandler on_event, void *owner, upb_Arena *arena, upb_Arena *scratch,
                   berth_error *error);
/* Call it with each event, first. */
void attempt_note(Attempt *attempt, Core *core, const berth_v1_Event *event);

bool attempt_is_running(const Attempt *attempt);
/* These do nothing unless it is. */
void attempt_send(const Attempt *attempt, berth_bytes input);
size_t attempt_backlog(const Attempt *attempt);
void attempt_pause(const Attempt *attempt, bool paused);
void attempt_cancel(const Attempt *attempt);

#include "dispatch/call.h"

#include "dispatch/place.h"
#include "dispatch/request.h"

#include <stdlib.h>

struct Call {
    Ticket *ticket;
    EventHandler on_event; /* NULL once abandoned. */
    void *owner;
    uint64_t events;
    berth_error *failure; /* Why the call cancelled itself. */
};

static void on_ticket_event(void *owner, berth_v1_Event *event, upb_Arena *arena)
{
    Call *call = owner;
    bool last = event_is_last(event);
    if (last && call->failure) {
        berth_v1_Event_set_error(event, berth_error_to_message(call->failure, arena));
    }
    berth_v1_Event_set_number(event, ++call->events);
    if (call->on_event) {
        call->on_event(call->owner, event, arena);
    }
    if (last) {
        free(call->failure);
        free(call);
    }
}

Call *call_open(Core *core, berth_v1_Request *request, upb_Arena *arena, EventHandler on_event,
                void *owner, berth_error *error)
{
    FitQuestion question;
    const berth_v1_RouteDecision *decision =
        request_complete(request, arena, error)
            ? place_request(core, request, &question, arena, error)
            : NULL;
    if (!decision) {
        return NULL;
    }
    if (berth_v1_RouteDecision_has_refusal(decision)) {
        berth_error_from_message(error, berth_v1_RouteDecision_refusal(decision));
        return NULL;
    }
    request_apply_defaults(request, question.settings, arena);

    Call *call = BERTH_NEW(Call);
    *call = (Call){.on_event = on_event, .owner = owner};
    call->ticket = node_submit(core->node, &question, request, on_ticket_event, call, error);
    if (!call->ticket) {
        free(call);
        return NULL;
    }
    return call;
}

void call_send(Call *call, berth_bytes input)
{
    berth_error error;
    if (!call->failure && !ticket_send(call->ticket, input, &error)) {
        call->failure = BERTH_NEW(berth_error);
        *call->failure = error;
        call_cancel(call);
    }
}

void call_pause(Call *call, bool paused)
{
    ticket_pause(call->ticket, paused);
}

void call_cancel(Call *call)
{
    ticket_cancel(call->ticket);
}

void call_abandon(Call *call)
{
    call->on_event = NULL;
    call_cancel(call);
}

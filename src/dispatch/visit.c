#include "dispatch/visit.h"

#include "base/id_map.h"
#include "dispatch/call.h"
#include "dispatch/offers.h"
#include "dispatch/supply.h"

#include <stdlib.h>

enum { BACKLOG_CHECK_MS = 10 };

typedef struct {
    uint64_t id;
    Core *core;
    Connection *connection;
    Call *call;
    Supply *supply; /* Instead of a call, for a FETCH. */
    uint64_t events;
    int64_t credit;
    size_t untaken;
    Deferred *receipt; /* From the first input on. */
} Visit;

static void end(Visit *visit)
{
    if (visit->call) {
        call_abandon(visit->call);
    }
    if (visit->supply) {
        supply_close(visit->supply);
    }
    if (visit->receipt) {
        deferred_close(visit->receipt);
    }
    id_map_remove(&visit->connection->visits, visit->id);
    free(visit);
}

static void reply(Visit *visit, berth_v1_Event *event, upb_Arena *arena)
{
    bool last = event_is_last(event);
    berth_v1_Event_set_number(event, ++visit->events);
    berth_bytes bytes = BERTH_ENCODE(Event, event, arena);
    connection_reply(
        visit->connection,
        &(Frame){.type = last ? FRAME(LAST) : FRAME(EVENT), .id = visit->id, .payload = bytes});
    visit->credit -= (int64_t)bytes.size;
    if (last) {
        end(visit);
    } else if (visit->credit <= 0) {
        call_pause(visit->call, true);
    }
}

static void refuse(Visit *visit, const berth_error *why, upb_Arena *arena)
{
    berth_v1_Event *event = berth_v1_Event_new(arena);
    berth_v1_Event_set_error(event, berth_error_to_message(why, arena));
    reply(visit, event, arena);
}

static void on_event(void *owner, berth_v1_Event *event, upb_Arena *arena)
{
    Visit *visit = owner;
    visit->call = event_is_last(event) ? NULL : visit->call;
    /* The offer was a forecast. This is the gate's word on the load that will really serve. */
    const char *withheld = berth_v1_Event_has_placed(event)
                               ? offers_withhold(visit->core->offers, berth_v1_Event_placed(event))
                               : NULL;
    if (withheld) {
        berth_error why;
        BERTH_FAIL(&why, NO_ROUTE, "%s", withheld);
        refuse(visit, &why, arena);
    } else {
        reply(visit, event, arena);
    }
}

static void on_supplied(void *owner, const Frame *frame)
{
    Visit *visit = owner;
    connection_reply(visit->connection, frame);
    if (frame->type == FRAME(LAST)) {
        end(visit);
    }
}

static void open_visit(Core *core, Connection *connection, const Frame *frame)
{
    Visit *visit = BERTH_NEW(Visit);
    *visit = (Visit){frame->id, core, connection, .credit = (int64_t)frame->credit};
    id_map_add(&connection->visits, visit);
    if (frame->type == FRAME(FETCH)) {
        visit->supply = supply_open(core, frame, on_supplied, visit);
        return;
    }
    upb_Arena *arena = upb_Arena_New();
    berth_error error;
    berth_v1_Request *request = BERTH_DECODE(Request, frame->payload, arena);
    if (request) {
        visit->call = call_open_here(core, request, arena, on_event, visit, &error);
    } else {
        BERTH_FAIL(&error, INVALID_REQUEST, "the request is malformed");
    }
    if (!visit->call) {
        refuse(visit, &error, arena);
    }
    upb_Arena_Free(arena);
}

/* The sender may have only so much input under way, so none piles up before a load. */
static void send_receipt(void *owner)
{
    Visit *visit = owner;
    if (call_backlog(visit->call)) {
        deferred_ask_in(visit->receipt, BACKLOG_CHECK_MS);
    } else if (visit->untaken) {
        connection_reply(visit->connection,
                         &(Frame){.type = FRAME(TAKEN), .id = visit->id, .credit = visit->untaken});
        visit->untaken = 0;
    }
}

static void steer(Visit *visit, const Frame *frame)
{
    if (frame->type == FRAME(CANCEL)) {
        call_cancel(visit->call);
    } else if (frame->type == FRAME(CREDIT)) {
        visit->credit += (int64_t)frame->credit;
        call_pause(visit->call, visit->credit <= 0);
    } else if (frame->type == FRAME(INPUT)) {
        call_send(visit->call, frame->payload);
        visit->untaken += frame->payload.size;
        visit->receipt =
            visit->receipt ? visit->receipt : deferred_open(visit->core->loop, send_receipt, visit);
        deferred_ask(visit->receipt);
    }
}

void visit_receive(void *core, Connection *connection, const Frame *frame)
{
    Visit *visit = id_map_find(&connection->visits, frame->id);
    if (visit && visit->supply) {
        supply_steer(visit->supply, frame);
    } else if (visit) {
        steer(visit, frame);
    } else if (frame->type == FRAME(OPEN) || frame->type == FRAME(FETCH)) {
        open_visit(core, connection, frame);
    }
}

void visit_end_all(void *core, Connection *connection)
{
    while (connection->visits.count) {
        end(connection->visits.items[connection->visits.count - 1]);
    }
}

#include "node/node_private.h"

#include <stdlib.h>
#include <sys/param.h>

static void count_work(Resident *resident)
{
    resident->tenant.work = resident->waiting.count + resident->running.count;
    deferred_ask(resident->node->step);
}

static void join(Ticket *ticket, Resident *resident)
{
    ticket->resident = resident;
    ticket->stream = 0;
    ticket->placed = false;
    ticket->turn = fair_turn(resident, ticket->scope);
    list_add(&resident->waiting, ticket);
    count_work(resident);
}

static void leave(Ticket *ticket)
{
    Resident *resident = ticket->resident;
    list_remove(ticket->stream ? &resident->running : &resident->waiting, ticket);
    if (ticket->stream) {
        resident->tenant.since = uv_now(resident->node->loop);
        resident->may_have_grown = true;
        resident->owes_report |= ticket->label.size > 0;
        berth_buffer_add(&resident->labels, ticket->label.data, ticket->label.size);
    }
    count_work(resident);
}

static void finish(Ticket *ticket, berth_v1_Event *last, upb_Arena *arena)
{
    leave(ticket);
    ticket->on_event(ticket->owner, last, arena);
    berth_buffer_free(&ticket->request);
    transcript_free(&ticket->transcript);
    list_free(&ticket->early_inputs);
    upb_Arena_Free(ticket->arena);
    free(ticket);
}

static void fail(Ticket *ticket, const berth_error *why)
{
    berth_v1_Event *event = berth_v1_Event_new(ticket->arena);
    berth_v1_Error *error = berth_error_to_message(why, ticket->arena);
    berth_v1_Error_set_unstarted(error, true);
    berth_v1_Event_set_error(event, error);
    finish(ticket, event, ticket->arena);
}

/* A paused stream takes no turn in the engine, so it leaves its place to the next. */
static size_t count_active(const Resident *resident)
{
    size_t active = 0;
    for (size_t i = 0; i < resident->running.count; i++) {
        active += !((Ticket *)resident->running.items[i])->paused;
    }
    return active;
}

static bool refuse_as_full(const Resident *resident, berth_error *error)
{
    return BERTH_FAIL(error, OVERLOADED,
                      "%zu requests already wait for %.*s; try again, or raise max_waiting",
                      resident->node->max_waiting, BERTH_TEXT_ARGS(resident_name(resident)));
}

static bool check_admission(const Resident *resident, upb_StringView scope, berth_error *error)
{
    upb_StringView name = resident_name(resident);
    if (resident->node->stopping) {
        return BERTH_FAIL(error, SHUTTING_DOWN, "Berth is stopping");
    }
    if (resident->tenant.state == STATE(READY) &&
        resident_pressure(resident) == berth_v1_PRESSURE_CRITICAL) {
        return BERTH_FAIL(error, OVERLOADED,
                          "%.*s takes no new requests: other programs have left almost no memory",
                          BERTH_TEXT_ARGS(name));
    }
    if (resident->waiting.count + count_active(resident) <
        resident->node->max_waiting + MAX(resident->parallel, 1)) {
        return true;
    }
    Ticket *victim = fair_victim(resident, scope);
    if (victim) {
        victim->is_ousted = true;
    }
    return victim || refuse_as_full(resident, error);
}

Ticket *node_submit(Node *node, const FitQuestion *model, const berth_v1_Request *request,
                    EventHandler on_event, void *owner, berth_error *error)
{
    Resident *resident = resident_find_or_add(node, model);
    if (!check_admission(resident, berth_v1_Request_cache_scope(request), error)) {
        return NULL;
    }
    Ticket *ticket = BERTH_NEW(Ticket);
    *ticket = (Ticket){.arena = upb_Arena_New(), .on_event = on_event, .owner = owner};
    ticket->kind = berth_text_copy(ticket->arena, berth_v1_Request_kind(request));
    ticket->scope = berth_text_copy(ticket->arena, berth_v1_Request_cache_scope(request));
    ticket->label = berth_text_copy(ticket->arena, berth_v1_Request_cache_label(request));
    ticket->prompt_bytes = berth_v1_Request_prompt_bytes(request);
    ticket->uncached_bytes = berth_v1_Request_uncached_bytes(request);
    upb_Arena *scratch = upb_Arena_New();
    berth_bytes bytes = BERTH_ENCODE(Request, request, scratch);
    berth_buffer_add(&ticket->request, bytes.data, bytes.size);
    upb_Arena_Free(scratch);
    join(ticket, resident);
    return ticket;
}

/* The most context that another load could give. Only one that Berth chose is ever raised. */
static uint32_t largest_context(const Resident *resident)
{
    return berth_v1_ModelSettings_has_context(resident->question.settings)
               ? resident->context
               : berth_v1_ModelInfo_trained_context(
                     berth_v1_Evidence_info(berth_v1_Verdict_evidence(resident->verdict)));
}

static bool can_grow(const Ticket *ticket)
{
    return ticket->resident->context < largest_context(ticket->resident) && !ticket->makes_do;
}

static void move(Ticket *ticket, uint32_t least_context)
{
    Resident *resident = ticket->resident;
    FitQuestion question = resident->question;
    question.least_context = least_context;
    leave(ticket);
    join(ticket, resident_find_or_add(resident->node, &question));
}

static bool move_to_larger(Ticket *ticket, const berth_v1_Error *error)
{
    uint32_t needed = berth_v1_Error_needed_context(error);
    if (!can_grow(ticket) || ticket->cancelled || needed <= ticket->resident->context ||
        needed > largest_context(ticket->resident)) {
        return false;
    }
    ticket->outgrew = berth_text_copy(ticket->arena, berth_v1_Error_message(error)).data;
    transcript_resume(&ticket->transcript, &ticket->request);
    move(ticket, needed);
    return true;
}

/* Encoded messages that are joined read as one, and the later value holds. */
static void tell_if_context_can_grow(Ticket *ticket)
{
    berth_v1_Request *addition = berth_v1_Request_new(ticket->arena);
    berth_v1_Request_set_context_can_grow(addition, can_grow(ticket));
    berth_bytes bytes = BERTH_ENCODE(Request, addition, ticket->arena);
    berth_buffer_add(&ticket->request, bytes.data, bytes.size);
}

static void measure(Ticket *ticket, const berth_v1_Event *event)
{
    Resident *resident = ticket->resident;
    const berth_v1_Delta *delta = berth_v1_Event_delta(event);
    const berth_v1_Done *done = berth_v1_Event_done(event);
    if (event_is_last(event)) {
        gauge_stop(resident->gauge, &ticket->watch, done ? berth_v1_Done_usage(done) : NULL,
                   ticket->prompt_bytes, node_seconds());
    } else if (berth_v1_Event_has_payload(event) || (delta && !berth_v1_Delta_choice(delta))) {
        if (ticket->watch.is_prefilling) {
            node_note_change(resident->node);
        }
        gauge_note_token(resident->gauge, &ticket->watch, resident->running.count, node_seconds());
    }
}

static void on_engine_event(void *owner, berth_v1_Event *event, upb_Arena *arena)
{
    Ticket *ticket = owner;
    measure(ticket, event);
    if ((berth_v1_Event_has_error(event) && move_to_larger(ticket, berth_v1_Event_error(event))) ||
        !transcript_note(&ticket->transcript, event)) {
        return;
    }
    if (berth_v1_Event_has_done(event)) {
        berth_v1_Done_set_placement(berth_v1_Event_mutable_done(event, arena),
                                    ticket->resident->placement);
    }
    if (event_is_last(event)) {
        finish(ticket, event, arena);
    } else {
        ticket->on_event(ticket->owner, event, arena);
    }
}

static void admit(Ticket *ticket)
{
    Resident *resident = ticket->resident;
    Link *link = resident->runner->link;
    list_remove(&resident->waiting, ticket);
    list_add(&resident->running, ticket);
    resident->may_have_grown = true;
    gauge_start(resident->gauge, &ticket->watch, ticket->label, ticket->prompt_bytes,
                node_seconds());
    tell_if_context_can_grow(ticket);
    ticket->stream = link_open(link, resident->handle, berth_buffer_bytes(&ticket->request),
                               DEFAULT_WINDOW, on_engine_event, ticket);
    link_pause(link, ticket->stream, ticket->paused);
    if (!can_grow(ticket)) {
        berth_buffer_free(&ticket->request);
    }
    for (size_t i = 0; i < ticket->early_inputs.count; i++) {
        const upb_StringView *input = ticket->early_inputs.items[i];
        link_send(link, ticket->stream, (berth_bytes){input->data, input->size});
    }
    ticket->early_bytes = 0;
}

/* False, with `why`, if the ticket must end. */
static bool brief(Ticket *ticket, berth_error *why)
{
    Resident *resident = ticket->resident;
    if (ticket->cancelled) {
        return BERTH_FAIL(why, CANCELLED, "the request was cancelled");
    }
    if (ticket->is_ousted) {
        return refuse_as_full(resident, why);
    }
    if (ticket->placed || resident->tenant.state == STATE(PREPARING)) {
        return true;
    }
    size_t count = 0;
    const upb_StringView *kinds = berth_v1_ModelInfo_kinds(
        berth_v1_Evidence_info(berth_v1_Verdict_evidence(resident->verdict)), &count);
    if (!berth_text_in(ticket->kind, kinds, count)) {
        return BERTH_FAIL(why, UNSUPPORTED, "%.*s is not a model for '%s' requests",
                          BERTH_TEXT_ARGS(resident_name(resident)), ticket->kind.data);
    }
    ticket->placed = true;
    berth_v1_Event *event = berth_v1_Event_new(ticket->arena);
    berth_v1_Event_set_placed(event, resident->placement);
    ticket->on_event(ticket->owner, event, ticket->arena);
    return true;
}

void tickets_serve(Resident *resident)
{
    for (size_t i = 0; i < resident->waiting.count;) {
        berth_error why;
        if (brief(resident->waiting.items[i], &why)) {
            i++;
        } else {
            fail(list_take(&resident->waiting, i), &why);
        }
    }
    if (resident->tenant.state != STATE(READY) || !runner_is_alive(resident->runner)) {
        return;
    }
    for (size_t active = count_active(resident);
         resident->waiting.count && active < resident->parallel;) {
        Ticket *ticket = fair_pick(resident);
        active += !ticket->paused;
        admit(ticket);
    }
}

void tickets_refuse(Resident *resident, const berth_error *why)
{
    while (resident->waiting.count) {
        Ticket *ticket = list_take(&resident->waiting, 0);
        berth_error error = *why;
        /* Only the larger context is out of reach: a request that may do with less gets that. */
        bool no_room =
            resident->question.least_context && why->code == berth_v1_ERROR_CODE_NO_ROUTE;
        if (no_room && (!ticket->outgrew || ticket->transcript.has_started)) {
            ticket->makes_do = ticket->transcript.has_started;
            ticket->outgrew = NULL;
            move(ticket, 0);
            continue;
        }
        if (no_room) {
            BERTH_FAIL(&error, CONTEXT_LENGTH_EXCEEDED, "%s With more context, %s", ticket->outgrew,
                       why->message);
        }
        fail(ticket, &error);
    }
}

void ticket_send(Ticket *ticket, berth_bytes input)
{
    if (ticket->stream) {
        link_send(ticket->resident->runner->link, ticket->stream, input);
        return;
    }
    ticket->early_bytes += input.size + sizeof(upb_StringView);
    upb_StringView *copy = upb_Arena_Malloc(ticket->arena, sizeof *copy);
    *copy = berth_text_copy(ticket->arena, (upb_StringView){input.data, input.size});
    list_add(&ticket->early_inputs, copy);
}

size_t ticket_backlog(const Ticket *ticket)
{
    return ticket->early_bytes;
}

void ticket_pause(Ticket *ticket, bool paused)
{
    if (ticket->paused != paused && ticket->stream) {
        link_pause(ticket->resident->runner->link, ticket->stream, paused);
        ticket->watch.last_token_at = 0;
        deferred_ask(ticket->resident->node->step);
    }
    ticket->paused = paused;
}

void ticket_cancel(Ticket *ticket)
{
    ticket->cancelled = true;
    if (ticket->stream) {
        link_cancel(ticket->resident->runner->link, ticket->stream);
    }
    deferred_ask(ticket->resident->node->step);
}

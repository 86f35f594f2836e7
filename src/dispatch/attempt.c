#include "dispatch/attempt.h"

/* A window lasts for many round trips, even with log-probabilities. */
enum { PEER_WINDOW = 4 * DEFAULT_WINDOW };

static void brief(berth_v1_Request *request, const Plan *plan)
{
    const Trail *trail = &plan->errand.trail;
    berth_v1_Request_set_cache_label(request, trail->label);
    berth_v1_Request_set_prompt_bytes(request, trail->prompt_bytes);
    berth_v1_Request_set_uncached_bytes(request, trail->prompt_bytes - plan->view->cached_bytes);
}

bool attempt_start(Attempt *attempt, Core *core, const Plan *plan, berth_v1_Request *request,
                   EventHandler on_event, void *owner, upb_Arena *arena, upb_Arena *scratch,
                   berth_error *error)
{
    *attempt = (Attempt){0};
    const NodeView *view = plan->view;
    if (view) {
        brief(request, plan);
        attempt->node = view->id;
        attempt->node_name = berth_text_copy(arena, view->name);
        attempt->reservation =
            (Reservation){view->id, berth_text_copy(arena, offer_name(view->offer)),
                          berth_v1_Request_uncached_bytes(request)};
    }
    if (view && !plan->is_here) {
        berth_v1_Request_set_model(
            request, berth_text_format(scratch, "%s@%.*s", attempt->reservation.model.data,
                                       BERTH_TEXT_ARGS(offer_digest(view->offer))));
        attempt->is_unheard = directory_get(grid_directory(core->grid), view->id)->is_quiet;
        attempt->link = grid_link(core->grid, view->id);
        attempt->stream = link_open(attempt->link, 0, BERTH_ENCODE(Request, request, scratch),
                                    PEER_WINDOW, on_event, owner);
    } else {
        attempt->ticket = node_submit(core->node, &plan->question, request, on_event, owner, error);
    }
    if (view && attempt_is_running(attempt)) {
        directory_reserve(grid_directory(core->grid), &attempt->reservation);
    }
    return attempt_is_running(attempt);
}

void attempt_note(Attempt *attempt, Core *core, const berth_v1_Event *event)
{
    Directory *directory = core->grid && attempt->node ? grid_directory(core->grid) : NULL;
    if (event_is_last(event)) {
        attempt->ticket = NULL;
        attempt->link = NULL;
    }
    if (directory && event_is_last(event)) {
        directory_release(directory, &attempt->reservation);
    } else if (directory) {
        directory_confirm(directory, &attempt->reservation);
        attempt->is_unheard = false;
    }
    if (directory && berth_v1_Event_has_done(event)) {
        directory_note_success(directory, attempt->node_name);
    }
}

bool attempt_is_running(const Attempt *attempt)
{
    return attempt->ticket || attempt->link;
}

void attempt_send(const Attempt *attempt, berth_bytes input)
{
    if (attempt->ticket) {
        ticket_send(attempt->ticket, input);
    } else if (attempt->link) {
        link_send(attempt->link, attempt->stream, input);
    }
}

size_t attempt_backlog(const Attempt *attempt)
{
    return attempt->ticket ? ticket_backlog(attempt->ticket)
           : attempt->link ? link_backlog(attempt->link, attempt->stream)
                           : 0;
}

void attempt_pause(const Attempt *attempt, bool paused)
{
    if (attempt->ticket) {
        ticket_pause(attempt->ticket, paused);
    } else if (attempt->link) {
        link_pause(attempt->link, attempt->stream, paused);
    }
}

void attempt_cancel(const Attempt *attempt)
{
    if (attempt->ticket) {
        ticket_cancel(attempt->ticket);
    } else if (attempt->link) {
        link_cancel(attempt->link, attempt->stream);
    }
}

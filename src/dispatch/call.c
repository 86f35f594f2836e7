#include "dispatch/call_private.h"

#include "dispatch/failure.h"
#include "dispatch/request.h"

#include <stdlib.h>
#include <sys/param.h>

enum { MOST_BACKLOG = 4 * INPUT_WINDOW, RETRY_MS = 20 };

static void step(void *owner);

static Deferred *step_of(Call *call)
{
    return call->step = call->step ? call->step : deferred_open(call->core->loop, step, call);
}

static void call_free(Call *call)
{
    list_remove(&call->core->calls, call);
    if (call->step) {
        deferred_close(call->step);
    }
    list_free(&call->early_inputs);
    list_free(&call->setbacks);
    berth_buffer_free(&call->request);
    transcript_free(&call->transcript);
    upb_Arena_Free(call->arena);
    free(call->failure);
    free(call);
}

static void deliver(Call *call, berth_v1_Event *event, upb_Arena *arena)
{
    EventHandler on_event = call->on_event;
    call->on_event = event_is_last(event) ? NULL : on_event;
    berth_v1_Event_set_number(event, ++call->events);
    if (on_event) {
        on_event(call->owner, event, arena);
    }
}

static void deliver_error(Call *call, const berth_error *why)
{
    berth_v1_Event *event = berth_v1_Event_new(call->arena);
    berth_v1_Error *error = berth_error_to_message(why, call->arena);
    if (call->last_error && berth_v1_Error_code(call->last_error) == why->code) {
        berth_v1_Error_set_needed_context(error, berth_v1_Error_needed_context(call->last_error));
    }
    berth_v1_Event_set_error(event, error);
    deliver(call, event, call->arena);
}

static void cut_short(Call *call, const berth_error *why)
{
    if (!call->failure) {
        call->failure = BERTH_NEW(berth_error);
        *call->failure = *why;
        attempt_cancel(&call->attempt);
        deferred_ask(step_of(call));
    }
}

/* What it has been given, or has given, cannot be taken to another node. */
static void pin_down(Call *call)
{
    berth_buffer_free(&call->request);
}

static void pass_input(Call *call, berth_bytes input)
{
    attempt_send(&call->attempt, input);
    pin_down(call);
}

static void note_placed(Call *call)
{
    call->is_placed = true;
    for (size_t i = 0; i < call->early_inputs.count; i++) {
        const upb_StringView *input = call->early_inputs.items[i];
        pass_input(call, (berth_bytes){input->data, input->size});
    }
    call->early_inputs.count = call->early_bytes = 0;
}

void call_on_attempt_event(void *owner, berth_v1_Event *event, upb_Arena *arena)
{
    Call *call = owner;
    const berth_v1_Error *error = berth_v1_Event_error(event);
    attempt_note(&call->attempt, call->core, event);
    if (error && (call->failure || retry_note_failure(call, error))) {
        call->is_placed = false;
        deferred_ask(step_of(call));
        return;
    }
    if (error && call->crashes > MOST_MOVES_AFTER_CRASHES) {
        berth_v1_Error_set_message(
            berth_v1_Event_mutable_error(event, arena),
            berth_text_format(arena, "%.*s; the request has moved twice already",
                              BERTH_TEXT_ARGS(berth_v1_Error_message(error))));
    } else if (berth_v1_Event_has_placed(event)) {
        note_placed(call);
    } else if (berth_v1_Event_has_payload(event) ||
               (berth_v1_Event_has_delta(event) && !call->transcript.has_started)) {
        pin_down(call);
    }
    if (call->constraints.here_only || transcript_note(&call->transcript, event)) {
        deliver(call, event, arena);
    }
    if (event_is_last(event)) {
        call_free(call);
    }
}

static void schedule(Call *call)
{
    uint64_t now = uv_now(call->core->loop);
    if (!attempt_is_running(&call->attempt)) {
        deferred_ask_in(step_of(call), RETRY_MS);
    } else if (call->deadline) {
        deferred_ask_in(step_of(call), call->deadline - MIN(now, call->deadline));
    }
}

static void try_again(Call *call)
{
    upb_Arena *scratch = upb_Arena_New();
    berth_error error;
    if (retry_start(call, NULL, scratch, &error) == TRY_FAILED) {
        cut_short(call, &error);
    }
    attempt_pause(&call->attempt, call->paused);
    upb_Arena_Free(scratch);
}

static void step(void *owner)
{
    Call *call = owner;
    berth_error why;
    if (call->deadline && uv_now(call->core->loop) >= call->deadline) {
        BERTH_FAIL(&why, DEADLINE_EXCEEDED, "the request's time ran out (its timeout)");
        cut_short(call, &why);
    } else if (call->core->phase == CORE_STOPPING) {
        BERTH_FAIL(&why, SHUTTING_DOWN, "Berth is stopping");
        cut_short(call, &why);
    } else if (!call->failure && !attempt_is_running(&call->attempt)) {
        try_again(call);
    } else if (!call->failure && !call->is_moving && retry_should_move(call)) {
        call->is_moving = true;
        attempt_cancel(&call->attempt);
    }
    if (!call->failure) {
        schedule(call);
        return;
    }
    /* After a cancel here, the last event also says that the request's place is free. Nothing
     * else waits for the engine, or for a node that may be frozen. */
    if (!call->attempt.ticket || call->failure->code != berth_v1_ERROR_CODE_CANCELLED) {
        deliver_error(call, call->failure);
    }
    if (!attempt_is_running(&call->attempt)) {
        call_free(call);
    }
}

static Call *open_call(Call wanted, berth_v1_Request *request, upb_Arena *arena, berth_error *error)
{
    Core *core = wanted.core;
    if (core->phase != CORE_RUNNING) {
        BERTH_FAIL(error, SHUTTING_DOWN, "Berth is stopping");
        return NULL;
    }
    if (!request_complete(request, arena, error)) {
        return NULL;
    }
    Call *call = BERTH_NEW(Call);
    *call = wanted;
    call->arena = upb_Arena_New();
    call->constraints.setbacks = &call->setbacks;
    call->removals = core->grid ? grid_count_removals(core->grid) : 0;
    double timeout = berth_v1_Request_timeout_seconds(request);
    call->deadline = timeout > 0 ? uv_now(core->loop) + 1 + (uint64_t)(1000 * timeout) : 0;
    list_add(&core->calls, call);
    if (retry_start(call, request, arena, error) == TRY_FAILED) {
        call_free(call);
        return NULL;
    }
    schedule(call);
    return call;
}

Call *call_open(Core *core, berth_v1_Request *request, upb_Arena *arena, EventHandler on_event,
                void *owner, berth_error *error)
{
    /* These are Berth's to set. */
    berth_v1_Request_clear_cache_label(request);
    berth_v1_Request_clear_prompt_bytes(request);
    berth_v1_Request_clear_uncached_bytes(request);
    return open_call((Call){.core = core, .on_event = on_event, .owner = owner}, request, arena,
                     error);
}

Call *call_open_here(Core *core, berth_v1_Request *request, upb_Arena *arena, EventHandler on_event,
                     void *owner, berth_error *error)
{
    Call wanted = {
        .core = core, .on_event = on_event, .owner = owner, .constraints.here_only = true};
    return open_call(wanted, request, arena, error);
}

size_t call_backlog(const Call *call)
{
    return call->failure ? 0 : call->early_bytes + attempt_backlog(&call->attempt);
}

void call_send(Call *call, berth_bytes input)
{
    if (call_backlog(call) >= MOST_BACKLOG) {
        berth_error error;
        BERTH_FAIL(&error, OVERLOADED, "over 16 MiB of input waits to reach the engine");
        cut_short(call, &error);
    } else if (!call->failure && call->is_placed) {
        pass_input(call, input);
    } else if (!call->failure) {
        upb_StringView *copy = upb_Arena_Malloc(call->arena, sizeof *copy);
        *copy = berth_text_copy(call->arena, (upb_StringView){input.data, input.size});
        list_add(&call->early_inputs, copy);
        call->early_bytes += input.size + sizeof *copy;
    }
}

void call_pause(Call *call, bool paused)
{
    call->paused = paused;
    attempt_pause(&call->attempt, paused);
}

void call_cancel(Call *call)
{
    berth_error why;
    BERTH_FAIL(&why, CANCELLED, "the request was cancelled");
    cut_short(call, &why);
}

void call_abandon(Call *call)
{
    call->on_event = NULL;
    call_cancel(call);
}

void calls_reconsider(void *core)
{
    const List *calls = &((Core *)core)->calls;
    for (size_t i = 0; i < calls->count; i++) {
        deferred_ask(step_of(calls->items[i]));
    }
}

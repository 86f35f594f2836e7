#include "conformance/rig.h"

enum { PATIENCE_MS = 60000 };

static void on_ended(void *owner, const berth_error *why)
{
    Rig *rig = owner;
    rig->breach = link_breach(rig->link);
    rig->link = NULL;
    rig->why_ended = *why;
}

void rig_open(Rig *rig, const char *source, Plugin *plugin)
{
    *rig = (Rig){.arena = upb_Arena_New()};
    uv_loop_init(&rig->loop);
    uv_timer_init(&rig->loop, &rig->alarm);
    rig->link = plugin ? link_in_process(&rig->loop, plugin, on_ended, rig)
                       : link_to_worker(&rig->loop, source, on_ended, rig);
}

void rig_close(Rig *rig)
{
    if (rig->link) {
        link_close(rig->link);
    }
    uv_close((uv_handle_t *)&rig->alarm, NULL);
    uv_run(&rig->loop, UV_RUN_DEFAULT);
    uv_loop_close(&rig->loop);
    upb_Arena_Free(rig->arena);
}

static void on_alarm(uv_timer_t *alarm)
{
}

static bool run_until(Rig *rig, const bool *condition, uint64_t milliseconds)
{
    uv_update_time(&rig->loop);
    uv_timer_start(&rig->alarm, on_alarm, milliseconds, 0);
    while (!*condition && uv_is_active((uv_handle_t *)&rig->alarm)) {
        uv_run(&rig->loop, UV_RUN_ONCE);
    }
    uv_timer_stop(&rig->alarm);
    rig->breach = rig->link ? link_breach(rig->link) : rig->breach;
    return *condition;
}

void rig_idle(Rig *rig, uint64_t milliseconds)
{
    run_until(rig, &(bool){false}, milliseconds);
}

bool rig_await(Rig *rig, const Probe *probe)
{
    rig->is_stuck |= !run_until(rig, &probe->has_ended, rig->is_stuck ? 0 : PATIENCE_MS);
    return probe->has_ended;
}

typedef struct {
    Probe probe;
    upb_Arena *arena;
    berth_v1_Reply *reply;
} Pending;

static void on_reply(void *owner, const berth_v1_Reply *reply)
{
    Pending *pending = owner;
    pending->reply = BERTH_CLONE(Reply, reply, pending->arena);
    pending->probe.has_ended = true;
}

const berth_v1_Reply *rig_call(Rig *rig, berth_v1_FrameType type, uint64_t model,
                               berth_bytes argument, uint64_t *id)
{
    Pending *pending = upb_Arena_Malloc(rig->arena, sizeof *pending);
    *pending = (Pending){.probe.error = rig->why_ended, .arena = rig->arena};
    if (rig->link) {
        pending->probe.id = link_call(rig->link, type, model, argument, on_reply, pending);
        BERTH_FAIL(&pending->probe.error, ENGINE_FAILED, "it did not reply");
        rig_await(rig, &pending->probe);
    }
    if (id) {
        *id = pending->probe.id;
    }
    if (!pending->reply) {
        pending->reply = berth_v1_Reply_new(rig->arena);
        berth_v1_Reply_set_error(pending->reply,
                                 berth_error_to_message(&pending->probe.error, rig->arena));
    }
    return pending->reply;
}

static void on_event(void *owner, berth_v1_Event *event, upb_Arena *arena)
{
    Probe *probe = owner;
    probe->events++;
    probe->has_ended = event_is_last(event);
    if (berth_v1_Event_has_error(event)) {
        berth_error_from_message(&probe->error, berth_v1_Event_error(event));
        probe->error.code =
            probe->error.code ? probe->error.code : berth_v1_ERROR_CODE_ENGINE_FAILED;
    }
}

Probe *rig_start(Rig *rig, uint64_t model, berth_bytes request, bool held)
{
    Probe *probe = upb_Arena_Malloc(rig->arena, sizeof *probe);
    *probe = (Probe){.has_ended = !rig->link, .error = rig->why_ended};
    if (rig->link) {
        probe->id =
            link_open(rig->link, model, request, held ? 1 : DEFAULT_WINDOW, on_event, probe);
        link_pause(rig->link, probe->id, held);
        /* So that an engine that waits for input comes to an end too. */
        berth_v1_Input *input = berth_v1_Input_new(rig->arena);
        berth_v1_Input_set_last(input, true);
        link_send(rig->link, probe->id, BERTH_ENCODE(Input, input, rig->arena));
    }
    return probe;
}

void rig_release(Rig *rig, const Probe *probe)
{
    if (rig->link) {
        link_pause(rig->link, probe->id, false);
    }
}

void rig_cancel(Rig *rig, const Probe *probe)
{
    if (rig->link) {
        link_cancel(rig->link, probe->id);
    }
}

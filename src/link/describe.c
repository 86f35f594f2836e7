#include "link/link.h"

/* A GPU driver's first start can take many seconds; a plugin that hangs must not stop Berth. */
enum { PATIENCE_SECONDS = 60 };

typedef struct {
    Link *link;
    uv_timer_t deadline;
    upb_Arena *arena;
    berth_v1_EngineInfo *info;
} Visit;

static void on_reply(void *owner, const berth_v1_Reply *reply)
{
    Visit *visit = owner;
    if (berth_v1_Reply_has_engine(reply)) {
        visit->info = BERTH_CLONE(EngineInfo, berth_v1_Reply_engine(reply), visit->arena);
    }
    link_close(visit->link);
}

static void on_deadline(uv_timer_t *deadline)
{
    link_close(((Visit *)deadline->data)->link);
}

static void on_ended(void *owner, const berth_error *why)
{
    Visit *visit = owner;
    berth_error error = *why;
    if (why->code == berth_v1_ERROR_CODE_SHUTTING_DOWN) {
        BERTH_FAIL(&error, BAD_PLUGIN, "its capability check took over %d s", PATIENCE_SECONDS);
    }
    visit->info = visit->info ? visit->info : plugin_describe_failure(&error, visit->arena);
    uv_close((uv_handle_t *)&visit->deadline, NULL);
}

berth_v1_EngineInfo *describe_in_worker(const char *source, berth_bytes check_request,
                                        upb_Arena *arena)
{
    uv_loop_t loop;
    uv_loop_init(&loop);
    Visit visit = {.arena = arena};
    uv_timer_init(&loop, &visit.deadline);
    visit.deadline.data = &visit;
    uv_timer_start(&visit.deadline, on_deadline, PATIENCE_SECONDS * 1000ULL, 0);
    visit.link = link_to_worker(&loop, source, on_ended, &visit);
    link_call(visit.link, FRAME(DESCRIBE), 0, check_request, on_reply, &visit);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);
    return visit.info;
}

#include "node/runners.h"

#include "base/log.h"
#include "plugin/loader.h"

#include <stdlib.h>
#include <string.h>

enum { SPARE_MS = 1000 };

bool runner_is_alive(const Runner *runner)
{
    return runner->link && link_is_alive(runner->link);
}

static void free_if_done(Runner *runner)
{
    if (!runner->link && !runner->users) {
        list_remove(&runner->pool->all, runner);
        berth_buffer_free(&runner->source);
        berth_buffer_free(&runner->shared_as);
        free(runner);
    }
}

static void on_ended(void *owner, const berth_error *why)
{
    Runner *runner = owner;
    if (why->code != berth_v1_ERROR_CODE_SHUTTING_DOWN) {
        log_error("%s: %s", runner->source.data, why->message);
    }
    runner->link = NULL;
    deferred_ask(runner->pool->changed);
    free_if_done(runner);
}

static void on_described(void *owner, const berth_v1_Reply *reply)
{
    const berth_v1_EngineInfo *info = berth_v1_Reply_engine(reply);
    const berth_v1_Error *problem = info ? berth_v1_EngineInfo_problem(info) : NULL;
    if (problem) {
        log_error("%s: %.*s", ((Runner *)owner)->source.data,
                  BERTH_TEXT_ARGS(berth_v1_Error_message(problem)));
    }
}

static Runner *start(Runners *runners, const Engine *engine)
{
    Runner *runner = BERTH_NEW(Runner);
    runner->pool = runners;
    berth_buffer_add_text(&runner->source, engine->source);
    list_add(&runners->all, runner);
    if (engine->plugin) {
        runner->link = link_in_process(runners->loop, engine->plugin, on_ended, runner);
        return runner;
    }
    upb_Arena *arena = upb_Arena_New();
    runner->link = link_to_worker(runners->loop, engine->source, on_ended, runner);
    link_call(runner->link, FRAME(DESCRIBE), 0, check_request_here(false, arena), on_described,
              runner);
    upb_Arena_Free(arena);
    return runner;
}

/* With an empty `shared_as`, a spare. */
static Runner *find(const Runners *runners, const Engine *engine, upb_StringView shared_as)
{
    for (size_t i = 0; i < runners->all.count; i++) {
        Runner *runner = runners->all.items[i];
        bool wanted =
            shared_as.size ? berth_text_is(shared_as, runner->shared_as.data) : !runner->users;
        if (wanted && runner_is_alive(runner) && strcmp(runner->source.data, engine->source) == 0) {
            return runner;
        }
    }
    return NULL;
}

Runner *runners_take_empty(Runners *runners, const Engine *engine)
{
    Runner *runner = find(runners, engine, berth_text(""));
    runner = runner ? runner : start(runners, engine);
    runner->users++;
    return runner;
}

Runner *runners_take_for_model(Runners *runners, const Engine *engine, upb_StringView shared_as)
{
    Runner *runner = shared_as.size ? find(runners, engine, shared_as) : NULL;
    if (runner) {
        runner->users++;
        return runner;
    }
    runner = runners_take_empty(runners, engine);
    runner->has_loaded = true;
    berth_buffer_add(&runner->shared_as, shared_as.data, shared_as.size);
    return runner;
}

void runner_release(Runner *runner)
{
    if (--runner->users == 0 && runner->link) {
        if (runner->has_loaded || !link_worker_pid(runner->link)) {
            link_close(runner->link);
        } else {
            runner->spare_since = uv_now(runner->pool->loop);
            deferred_ask_in(runner->pool->sweep, SPARE_MS);
        }
    }
    free_if_done(runner);
}

static void sweep(void *owner)
{
    Runners *runners = owner;
    for (size_t i = 0; i < runners->all.count; i++) {
        Runner *runner = runners->all.items[i];
        if (!runner->users && uv_now(runners->loop) >= runner->spare_since + SPARE_MS) {
            link_close(runner->link);
        }
    }
}

void runners_open(Runners *runners)
{
    runners->sweep = deferred_open(runners->loop, sweep, runners);
}

void runners_stop(Runners *runners)
{
    for (size_t i = 0; i < runners->all.count; i++) {
        Runner *runner = runners->all.items[i];
        if (runner->link) {
            link_close(runner->link);
        }
    }
}

void runners_kill_hung(Runners *runners, double seconds)
{
    for (size_t i = 0; i < runners->all.count; i++) {
        Runner *runner = runners->all.items[i];
        if (runner->link) {
            link_kill_if_hung(runner->link, seconds);
        }
    }
}

void runners_free(Runners *runners)
{
    deferred_close(runners->sweep);
    list_free(&runners->all);
}

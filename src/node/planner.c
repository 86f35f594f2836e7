#include "node/planner.h"

#include <stdlib.h>

typedef struct {
    upb_Arena *arena;
    Planner *planner;
    Engine *engine;
    FitInput input;
    bool surveyed; /* Memory is read once, so that all the dry runs answer one question. */
    berth_bytes asked;
    FitHandler handler;
    void *owner;
} FitJob;

static const berth_v1_Reply *find_plan(void *plans, const berth_v1_LoadOptions *options)
{
    FitJob *job = plans;
    upb_Arena *arena = upb_Arena_New();
    const berth_v1_Reply *reply =
        memo_find(&job->planner->memo, memo_key(job->engine, job->input.model, options, arena));
    upb_Arena_Free(arena);
    return reply;
}

void planner_ask(Planner *planner, const FitQuestion *question, FitHandler handler, void *owner)
{
    FitJob *job = BERTH_NEW(FitJob);
    upb_Arena *arena = upb_Arena_New();
    *job = (FitJob){.arena = arena,
                    .planner = planner,
                    .engine = question->engine,
                    .handler = handler,
                    .owner = owner};
    job->input = (FitInput){
        .engine = question->engine->info,
        .model = BERTH_CLONE(Model, question->model, arena),
        .settings = BERTH_CLONE(ModelSettings, question->settings, arena),
        .draft = question->draft ? BERTH_CLONE(Model, question->draft, arena) : NULL,
        .preferred_runtime = question->preferred_runtime,
        .least_context = question->least_context,
        .wants_largest = question->wants_largest,
        .find_plan = find_plan,
        .plans = job,
    };
    job->input.described = question->is_described;
    if (question->hardware) {
        job->surveyed = true;
        job->input.hardware = BERTH_CLONE(HardwareProfile, question->hardware, arena);
        job->input.free_now = job->input.free_at_most = amounts_free(question->hardware);
    }
    job->engine->users++;
    size_t at = planner->jobs.count;
    while (at > 1 && !question->wants_largest &&
           ((FitJob *)planner->jobs.items[at - 1])->input.wants_largest) {
        at--;
    }
    list_insert(&planner->jobs, at, job);
    deferred_ask(planner->changed);
}

static void on_reply(void *owner, const berth_v1_Reply *reply)
{
    FitJob *job = owner;
    memo_put(&job->planner->memo, job->asked, reply);
    job->planner->asking = false;
    deferred_ask(job->planner->changed);
}

static void release_runner(Planner *planner)
{
    if (planner->runner) {
        runner_release(planner->runner);
        planner->runner = NULL;
    }
}

/* `options` is NULL for the inspection. */
static void ask_engine(Planner *planner, FitJob *job, const berth_v1_LoadOptions *options)
{
    if (planner->runner && !runner_is_alive(planner->runner)) {
        release_runner(planner);
    }
    if (!planner->runner) {
        planner->runner = runners_take_empty(planner->runners, job->engine);
    }
    berth_v1_ModelSpec *spec = berth_v1_ModelSpec_new(job->arena);
    berth_v1_ModelSpec_set_model(spec, (berth_v1_Model *)job->input.model);
    berth_v1_ModelSpec_set_options(spec, BERTH_CLONE(LoadOptions, options, job->arena));
    job->asked = memo_key(job->engine, job->input.model, options, job->arena);
    planner->asking = true;
    link_call(planner->runner->link, options ? FRAME(PLAN) : FRAME(INSPECT), 0,
              BERTH_ENCODE(ModelSpec, spec, job->arena), on_reply, job);
}

static const berth_v1_Reply *find_inspection(FitJob *job)
{
    const berth_v1_Error *problem = berth_v1_Model_problem(job->input.model);
    if (!problem) {
        return find_plan(job, NULL);
    }
    berth_v1_Reply *reply = berth_v1_Reply_new(job->arena);
    berth_v1_Reply_set_error(reply, (berth_v1_Error *)problem);
    return reply;
}

/* Returns whether the job is over. */
static bool advance(Planner *planner, FitJob *job)
{
    job->input.inspection = find_inspection(job);
    if (!job->input.inspection) {
        ask_engine(planner, job, NULL);
        return false;
    }
    job->surveyed = job->surveyed || planner->survey(planner->owner, &job->input, job->arena);
    if (!job->surveyed) {
        return false;
    }
    upb_Arena *arena = upb_Arena_New();
    FitResult result = fit_decide(&job->input, arena);
    if (result.missing) {
        ask_engine(planner, job, result.missing);
    } else {
        job->handler(job->owner, &result);
    }
    upb_Arena_Free(arena);
    return !result.missing;
}

void planner_step(Planner *planner)
{
    while (planner->jobs.count && !planner->asking) {
        FitJob *job = planner->jobs.items[0];
        if (!advance(planner, job)) {
            return;
        }
        list_take(&planner->jobs, 0);
        release_runner(planner);
        memo_forget_failures(&planner->memo);
        job->engine->users--;
        upb_Arena_Free(job->arena);
        free(job);
    }
}

void planner_learn(Planner *planner, const Engine *engine, const berth_v1_Model *model,
                   const berth_v1_LoadOptions *options, const berth_v1_MemoryPlan *measured)
{
    upb_Arena *arena = upb_Arena_New();
    berth_v1_Reply *reply = berth_v1_Reply_new(arena);
    berth_v1_Reply_set_plan(reply, (berth_v1_MemoryPlan *)measured);
    memo_put(&planner->memo, memo_key(engine, model, options, arena), reply);
    upb_Arena_Free(arena);
}

void planner_free(Planner *planner)
{
    list_free(&planner->jobs);
    memo_free(&planner->memo);
}

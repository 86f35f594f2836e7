#include "conformance/conformance.h"

#include "conformance/rig.h"
#include "plugin/loader.h"

/* An engine may finish what it was making when the credit ran out. */
enum { MOST_EVENTS_WITHOUT_CREDIT = 8, SIDE_BY_SIDE = 4, SETTLE_MS = 200 };

static const char USUAL_REQUEST[] =
    "{\"kind\": \"generate\", \"generate\": {\"prompts\": [{\"text\": \"One, two, three,\"}], "
    "\"maxTokens\": 24, \"ignoreEos\": true, \"sampling\": {\"temperature\": 0}}}";

typedef struct {
    const Conformance *suite;
    Rig rig;
    const berth_v1_EngineInfo *engine;
    berth_bytes spec;
    berth_bytes request;
    uint64_t model;      /* 0 while none is loaded. */
    size_t usual_events; /* Of an undisturbed stream. */
    berth_error detail;
} Run;

#define FAILED(run, ...) (BERTH_FAIL(&(run)->detail, ENGINE_FAILED, __VA_ARGS__), CHECK_FAILED)
#define SKIPPED(run, why) (BERTH_FAIL(&(run)->detail, UNSUPPORTED, why), CHECK_SKIPPED)

static CheckOutcome failed_with(Run *run, const berth_v1_Error *error)
{
    return FAILED(run, "%s: %.*s", WORD(ErrorCode, berth_v1_Error_code(error)),
                  BERTH_TEXT_ARGS(berth_v1_Error_message(error)));
}

static berth_bytes make_spec(const berth_v1_Model *model, upb_Arena *arena)
{
    berth_v1_ModelSpec *spec = berth_v1_ModelSpec_new(arena);
    berth_v1_ModelSpec_set_model(spec, BERTH_CLONE(Model, model, arena));
    berth_v1_LoadOptions *options = berth_v1_ModelSpec_mutable_options(spec, arena);
    berth_v1_LoadOptions_set_context(options, 512);
    berth_v1_LoadOptions_set_threads(options, 1);
    return BERTH_ENCODE(ModelSpec, spec, arena);
}

static CheckOutcome check_descriptor(Run *run)
{
    const berth_v1_Error *problem = berth_v1_EngineInfo_problem(run->engine);
    return problem ? failed_with(run, problem) : CHECK_PASSED;
}

static CheckOutcome check_missing_file(Run *run)
{
    upb_Arena *arena = run->rig.arena;
    berth_v1_Model *model = berth_v1_Model_new(arena);
    berth_v1_ModelFile *file =
        berth_v1_Artifact_mutable_single_file(berth_v1_Model_mutable_artifact(model, arena), arena);
    berth_v1_ModelFile_set_path(file, berth_text("/dev/null/no-such-model"));
    berth_v1_ModelFile_set_role(file, berth_v1_FILE_ROLE_WEIGHTS);
    const berth_v1_FrameType operations[] = {FRAME(INSPECT), FRAME(LOAD)};
    for (size_t i = 0; i < COUNT_OF(operations); i++) {
        const berth_v1_Error *error = berth_v1_Reply_error(
            rig_call(&run->rig, operations[i], 0, make_spec(model, arena), NULL));
        if (!error || !berth_v1_Error_message(error).size) {
            return FAILED(run, "%s gave no error with a message", WORD(FrameType, operations[i]));
        }
    }
    return CHECK_PASSED;
}

static CheckOutcome check_inspect(Run *run)
{
    const berth_v1_Reply *reply = rig_call(&run->rig, FRAME(INSPECT), 0, run->spec, NULL);
    size_t kinds = 0;
    if (berth_v1_Reply_has_info(reply)) {
        berth_v1_ModelInfo_kinds(berth_v1_Reply_info(reply), &kinds);
    }
    if (berth_v1_Reply_has_error(reply)) {
        return failed_with(run, berth_v1_Reply_error(reply));
    }
    return kinds ? CHECK_PASSED : FAILED(run, "the reply has no `info` with the model's kinds");
}

static CheckOutcome check_plan(Run *run)
{
    const berth_v1_Reply *reply = rig_call(&run->rig, FRAME(PLAN), 0, run->spec, NULL);
    const berth_v1_Error *error = berth_v1_Reply_error(reply);
    if (error) {
        return berth_v1_Error_code(error) == berth_v1_ERROR_CODE_UNSUPPORTED
                   ? SKIPPED(run, "it has no dry run")
                   : failed_with(run, error);
    }
    size_t devices = 0;
    if (berth_v1_Reply_has_plan(reply)) {
        berth_v1_MemoryPlan_devices(berth_v1_Reply_plan(reply), &devices);
    }
    return devices ? CHECK_PASSED : FAILED(run, "the reply has no `plan` with a device");
}

static CheckOutcome check_load(Run *run)
{
    const berth_v1_Reply *reply = rig_call(&run->rig, FRAME(LOAD), 0, run->spec, &run->model);
    return berth_v1_Reply_has_error(reply) ? failed_with(run, berth_v1_Reply_error(reply))
                                           : CHECK_PASSED;
}

/* `code` is 0 for `done`. */
static CheckOutcome expect_end(Run *run, const Probe *probe, int32_t code)
{
    if (!rig_await(&run->rig, probe)) {
        return FAILED(run, "the stream did not end");
    }
    if (probe->error.code == code) {
        return CHECK_PASSED;
    }
    return FAILED(run, "the stream ended in %s, not in %s. %s",
                  probe->error.code ? WORD(ErrorCode, probe->error.code) : "done",
                  code ? WORD(ErrorCode, code) : "done", probe->error.message);
}

static CheckOutcome check_malformed_request(Run *run)
{
    const Probe *probe = rig_start(&run->rig, run->model, (berth_bytes){"\xFF\xFF\xFF", 3}, false);
    return expect_end(run, probe, berth_v1_ERROR_CODE_INVALID_REQUEST);
}

static CheckOutcome check_stream(Run *run)
{
    const Probe *probe = rig_start(&run->rig, run->model, run->request, false);
    CheckOutcome outcome = expect_end(run, probe, 0);
    run->usual_events = probe->events;
    return outcome;
}

static CheckOutcome check_side_by_side(Run *run)
{
    const Probe *probes[SIDE_BY_SIDE];
    for (size_t i = 0; i < SIDE_BY_SIDE; i++) {
        probes[i] = rig_start(&run->rig, run->model, run->request, false);
    }
    CheckOutcome outcome = CHECK_PASSED;
    for (size_t i = 0; i < SIDE_BY_SIDE && outcome == CHECK_PASSED; i++) {
        outcome = expect_end(run, probes[i], 0);
    }
    return outcome;
}

static bool can_be_held(const Run *run)
{
    return run->usual_events > MOST_EVENTS_WITHOUT_CREDIT + 1;
}

#define TOO_SHORT "the request makes too few events to tell; give a longer one"

static CheckOutcome check_slow_reader(Run *run)
{
    if (!can_be_held(run)) {
        return SKIPPED(run, TOO_SHORT);
    }
    const Probe *slow = rig_start(&run->rig, run->model, run->request, true);
    if (expect_end(run, rig_start(&run->rig, run->model, run->request, false), 0) != CHECK_PASSED) {
        return FAILED(run, "beside a stream with no credit: %s", run->detail.message);
    }
    rig_idle(&run->rig, SETTLE_MS);
    if (slow->events > MOST_EVENTS_WITHOUT_CREDIT) {
        return FAILED(run, "it emitted %zu events with no credit", slow->events);
    }
    rig_release(&run->rig, slow);
    if (expect_end(run, slow, 0) != CHECK_PASSED) {
        return FAILED(run, "after `resume`: %s", run->detail.message);
    }
    return slow->events == run->usual_events ? CHECK_PASSED
                                             : FAILED(run, "it had %zu events, and %zu undisturbed",
                                                      slow->events, run->usual_events);
}

static CheckOutcome check_cancel_at_once(Run *run)
{
    const Probe *probe = rig_start(&run->rig, run->model, run->request, can_be_held(run));
    rig_cancel(&run->rig, probe);
    bool was_too_quick = !can_be_held(run) && rig_await(&run->rig, probe) && !probe->error.code;
    return was_too_quick ? CHECK_PASSED : expect_end(run, probe, berth_v1_ERROR_CODE_CANCELLED);
}

static CheckOutcome check_cancel_without_credit(Run *run)
{
    if (!can_be_held(run)) {
        return SKIPPED(run, TOO_SHORT);
    }
    const Probe *probe = rig_start(&run->rig, run->model, run->request, true);
    rig_idle(&run->rig, SETTLE_MS);
    rig_cancel(&run->rig, probe);
    CheckOutcome outcome = expect_end(run, probe, berth_v1_ERROR_CODE_CANCELLED);
    rig_cancel(&run->rig, probe);
    return outcome == CHECK_PASSED ? check_stream(run) : outcome;
}

static CheckOutcome check_unload(Run *run)
{
    const Probe *probe = rig_start(&run->rig, run->model, run->request, true);
    const berth_v1_Reply *reply =
        rig_call(&run->rig, FRAME(UNLOAD), run->model, (berth_bytes){0}, NULL);
    if (berth_v1_Reply_has_error(reply)) {
        return failed_with(run, berth_v1_Reply_error(reply));
    }
    if (!probe->has_ended) {
        return FAILED(run, "a stream outlived its model");
    }
    return check_load(run) == CHECK_PASSED ? check_stream(run) : CHECK_FAILED;
}

typedef enum { NEEDS_NOTHING, NEEDS_MODEL, NEEDS_REQUEST } Need;

static const struct {
    const char *name;
    Need need;
    CheckOutcome (*run)(Run *run);
} CHECKS[] = {
    {"has a valid descriptor, and accepts this machine", NEEDS_NOTHING, check_descriptor},
    {"refuses a missing file", NEEDS_NOTHING, check_missing_file},
    {"inspects the model", NEEDS_MODEL, check_inspect},
    {"plans its memory", NEEDS_MODEL, check_plan},
    {"loads it", NEEDS_MODEL, check_load},
    {"refuses a malformed request", NEEDS_MODEL, check_malformed_request},
    {"ends a stream in one `done`", NEEDS_REQUEST, check_stream},
    {"runs streams side by side", NEEDS_REQUEST, check_side_by_side},
    {"pauses a slow reader's stream, and no other", NEEDS_REQUEST, check_slow_reader},
    {"cancels a stream that has just opened", NEEDS_REQUEST, check_cancel_at_once},
    {"cancels a stream that has no credit", NEEDS_REQUEST, check_cancel_without_credit},
    {"unloads with a stream open, and loads again", NEEDS_REQUEST, check_unload},
};

static CheckOutcome run_check(Run *run, size_t index)
{
    if (CHECKS[index].need >= NEEDS_MODEL && !run->suite->model) {
        return SKIPPED(run, "it needs --model");
    }
    if (CHECKS[index].need == NEEDS_REQUEST && !run->request.size) {
        return SKIPPED(run, "it needs --request");
    }
    CheckOutcome outcome = CHECKS[index].run(run);
    if (run->rig.breach) {
        return FAILED(run, "the engine %s", run->rig.breach);
    }
    if (index && !run->rig.link) {
        return FAILED(run, "%s", run->rig.why_ended.message);
    }
    return outcome;
}

static berth_bytes make_request(const Run *run)
{
    const berth_v1_Request *request = run->suite->request;
    const berth_v1_Capabilities *capabilities = berth_v1_EngineInfo_capabilities(run->engine);
    size_t count = 0;
    const upb_StringView *kinds =
        capabilities ? berth_v1_Capabilities_kinds(capabilities, &count) : NULL;
    if (!request && berth_text_in(berth_text("generate"), kinds, count)) {
        berth_error ignored;
        request = FROM_JSON(Request, berth_text(USUAL_REQUEST), run->rig.arena, &ignored);
    }
    return request ? BERTH_ENCODE(Request, request, run->rig.arena) : (berth_bytes){0};
}

static const berth_v1_EngineInfo *describe(Rig *rig, const Plugin *plugin)
{
    berth_bytes request = check_request_here(true, rig->arena);
    if (plugin) {
        return plugin_describe(plugin, request, rig->arena);
    }
    const berth_v1_Reply *reply = rig_call(rig, FRAME(DESCRIBE), 0, request, NULL);
    if (berth_v1_Reply_has_engine(reply)) {
        return berth_v1_Reply_engine(reply);
    }
    berth_error error;
    berth_error_from_message(&error, berth_v1_Reply_error(reply));
    return plugin_describe_failure(&error, rig->arena);
}

/* Stops at the first failure, after which the engine's state is anyone's guess. */
static bool run_over(const Conformance *suite, Plugin *plugin)
{
    Run run = {.suite = suite};
    rig_open(&run.rig, suite->source, plugin);
    run.engine = describe(&run.rig, plugin);
    run.spec = make_spec(suite->model, run.rig.arena);
    run.request = make_request(&run);
    CheckOutcome outcome = CHECK_PASSED;
    for (size_t i = 0; i < COUNT_OF(CHECKS) && outcome != CHECK_FAILED; i++) {
        outcome = run_check(&run, i);
        suite->report(suite->owner, plugin ? "in process" : "in a worker", CHECKS[i].name, outcome,
                      outcome == CHECK_PASSED ? "" : run.detail.message);
    }
    rig_close(&run.rig);
    return outcome != CHECK_FAILED;
}

bool conformance_run(const Conformance *suite)
{
    if (!run_over(suite, NULL)) {
        return false;
    }
    berth_error error;
    Plugin *plugin = plugin_open(suite->source, &error);
    if (!plugin) {
        suite->report(suite->owner, "in process", CHECKS[0].name, CHECK_FAILED, error.message);
        return false;
    }
    bool passed = run_over(suite, plugin);
    plugin_release(plugin);
    return passed;
}

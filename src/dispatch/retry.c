#include "dispatch/call_private.h"

#include "base/log.h"
#include "dispatch/failure.h"
#include "dispatch/request.h"
#include "model/settings.h"

#include <sys/param.h>

static void keep_target(Call *call, const Target *target)
{
    call->target = (Target){berth_text_copy(call->arena, target->name),
                            berth_text_copy(call->arena, target->digest),
                            target->model ? BERTH_CLONE(Model, target->model, call->arena) : NULL};
}

static void keep_request(Call *call, const berth_v1_Request *request, upb_Arena *scratch)
{
    berth_bytes bytes = BERTH_ENCODE(Request, request, scratch);
    call->request.size = 0;
    berth_buffer_add(&call->request, bytes.data, bytes.size);
}

/* The request as it stands, with every token that the reader has had. */
static berth_v1_Request *recall(Call *call, upb_Arena *scratch)
{
    call->is_resumed |= call->transcript.tokens.size > 0;
    transcript_resume(&call->transcript, &call->request);
    berth_v1_Request *request = BERTH_DECODE(Request, call->request, scratch);
    if (call->is_resumed) {
        berth_v1_Request_add_features(request, berth_text("resume"), scratch);
    }
    return request;
}

/* This node's defaults hold wherever the request runs, so that a move does not change them. */
static bool find_target(Call *call, berth_v1_Request *request, Target *target, upb_Arena *scratch,
                        berth_error *error)
{
    Core *core = call->core;
    if (call->target.name.size) {
        *target = target_find_again(core, &call->target, scratch);
        return true;
    }
    bool here_only = call->constraints.here_only;
    bool is_found =
        target_find(core, berth_v1_Request_model(request), here_only, target, scratch, error);
    if (is_found) {
        request_apply_defaults(request, model_settings(core->settings, target->name, scratch),
                               scratch);
    }
    if (is_found && !here_only) {
        keep_target(call, target);
    }
    if (!here_only) {
        keep_request(call, request, scratch);
    }
    return is_found;
}

static bool is_clients_fault(int32_t code)
{
    return code == berth_v1_ERROR_CODE_CONTEXT_LENGTH_EXCEEDED ||
           code == berth_v1_ERROR_CODE_UNSUPPORTED;
}

/* `error` says why no node is left. What went wrong before may say more. */
static void blame(const Call *call, const Plan *plan, berth_error *error)
{
    const berth_v1_Error *cause = call->interruption ? call->interruption : call->last_error;
    if (!cause) {
        return;
    }
    if (plan->view_count <= 1 || is_clients_fault(berth_v1_Error_code(cause))) {
        berth_error_from_message(error, cause);
    } else if (call->interruption) {
        error->code = berth_v1_Error_code(cause);
        berth_error_wrap(error, "%.*s, and the request cannot go on",
                         BERTH_TEXT_ARGS(berth_v1_Error_message(cause)));
    }
    for (size_t i = 0; i < call->setbacks.count && error->code == berth_v1_ERROR_CODE_NO_ROUTE;
         i++) {
        if (((const Setback *)call->setbacks.items[i])->code == berth_v1_ERROR_CODE_OVERLOADED) {
            error->code = berth_v1_ERROR_CODE_OVERLOADED;
        }
    }
}

static bool should_wait(const Call *call)
{
    const Core *core = call->core;
    return core->grid && !call->constraints.here_only &&
           (uv_now(core->loop) < call->waits_until || grid_is_settling(core->grid));
}

/* A node that was full a while ago may have room for a stream that has lost its own. */
static void forget_full_nodes(Call *call)
{
    for (size_t i = call->setbacks.count; call->interruption && i-- > 0;) {
        if (((const Setback *)call->setbacks.items[i])->code == berth_v1_ERROR_CODE_OVERLOADED) {
            list_take(&call->setbacks, i);
        }
    }
}

TryOutcome retry_start(Call *call, berth_v1_Request *request, upb_Arena *scratch,
                       berth_error *error)
{
    Core *core = call->core;
    core_refresh_settings(core);
    request = request ? request : recall(call, scratch);
    if (call->deadline) {
        uint64_t left = call->deadline - MIN(uv_now(core->loop), call->deadline - 1);
        berth_v1_Request_set_timeout_seconds(request, (double)left / 1000);
    }
    Target target;
    Plan plan = {0};
    bool is_found = find_target(call, request, &target, scratch, error);
    while (is_found &&
           place_request(core, request, &target, &call->constraints, &plan, scratch, error)) {
        if (attempt_start(&call->attempt, core, &plan, request, call_on_attempt_event, call,
                          call->arena, scratch, error)) {
            return TRY_STARTED;
        }
        if (!retry_note_failure(call, berth_error_to_message(error, scratch))) {
            return TRY_FAILED;
        }
    }
    blame(call, &plan, error);
    forget_full_nodes(call);
    return should_wait(call) ? TRY_LATER : TRY_FAILED;
}

static void add_setback(Call *call, const berth_v1_Error *error, bool is_final)
{
    call->last_error = BERTH_CLONE(Error, error, call->arena);
    upb_StringView message = berth_v1_Error_message(call->last_error);
    Setback *setback = upb_Arena_Malloc(call->arena, sizeof *setback);
    *setback = (Setback){call->attempt.node, is_final, berth_v1_Error_code(error),
                         message.size ? message : berth_text("it failed, and gave no cause")};
    list_add(&call->setbacks, setback);
    call->constraints.least_context =
        MAX(call->constraints.least_context, berth_v1_Error_needed_context(error));
}

/* A removal breaks each connection from both ends, which is no fault of a request or a node. */
static void excuse_removal(Call *call, const berth_v1_Error *error, Ruling *ruling)
{
    const Grid *grid = call->core->grid;
    if (grid && berth_v1_Error_code(error) == berth_v1_ERROR_CODE_NODE_LOST &&
        call->removals != grid_count_removals(grid)) {
        call->removals = grid_count_removals(grid);
        call->crashes = 0;
        ruling->is_crash = ruling->counts_against_node = false;
    }
}

bool retry_note_failure(Call *call, const berth_v1_Error *error)
{
    Core *core = call->core;
    berth_error moved;
    if (call->is_moving && berth_v1_Error_code(error) == berth_v1_ERROR_CODE_CANCELLED) {
        BERTH_FAIL(&moved, SHUTTING_DOWN, "node '%s' is stopping", call->attempt.node_name.data);
        error = berth_error_to_message(&moved, call->arena);
    }
    call->is_moving = false;
    Ruling ruling = failure_rule(error, call->is_resumed);
    excuse_removal(call, error, &ruling);
    bool is_in_grid = core->grid && call->attempt.node;
    if (is_in_grid && ruling.counts_against_node) {
        directory_note_failure(grid_directory(core->grid), call->attempt.node_name,
                               uv_now(core->loop));
    }
    /* Otherwise one gap in this node's own network would use up the moves, a dying link each. */
    bool was_lost_before =
        call->attempt.is_unheard && berth_v1_Error_code(error) == berth_v1_ERROR_CODE_NODE_LOST;
    call->crashes += ruling.is_crash && !was_lost_before;
    if (!ruling.may_go_on || !call->request.size || call->crashes > MOST_MOVES_AFTER_CRASHES ||
        (ruling.rules_out_node && !is_in_grid)) {
        return false;
    }
    add_setback(call, error, ruling.rules_out_node);
    if (ruling.is_crash || ruling.is_worth_waiting) {
        call->interruption = call->last_error;
        forget_full_nodes(call);
        log_info("a request moves on: %.*s", BERTH_TEXT_ARGS(berth_v1_Error_message(error)));
    }
    if (ruling.is_worth_waiting) {
        call->waits_until =
            uv_now(core->loop) +
            (uint64_t)(1000 * berth_v1_Settings_peer_timeout_seconds(core->settings));
    }
    return true;
}

bool retry_should_move(Call *call)
{
    Core *core = call->core;
    const Listing *listing = call->attempt.link && core->grid && call->request.size
                                 ? directory_get(grid_directory(core->grid), call->attempt.node)
                                 : NULL;
    if (!listing || !berth_v1_Announcement_draining(listing->announcement)) {
        return false;
    }
    upb_Arena *scratch = upb_Arena_New();
    berth_v1_Request *request = BERTH_DECODE(Request, call->request, scratch);
    /* It may have given output by the time that the cancel arrives. */
    berth_v1_Request_add_features(request, berth_text("resume"), scratch);
    Target target = target_find_again(core, &call->target, scratch);
    Plan plan;
    berth_error ignored;
    bool can_move =
        berth_v1_Request_has_generate(request) &&
        place_request(core, request, &target, &call->constraints, &plan, scratch, &ignored) &&
        plan.view && plan.view->rank < RANK_SUSPECT;
    upb_Arena_Free(scratch);
    return can_move;
}

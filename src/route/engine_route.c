#include "route/engine_route.h"

#include "hardware/hardware.h"

#include <stdlib.h>

#define LISTS(capabilities, field, text) lists(berth_v1_Capabilities_##field, capabilities, text)

static bool lists(const upb_StringView *(*field)(const berth_v1_Capabilities *, size_t *),
                  const berth_v1_Capabilities *capabilities, upb_StringView text)
{
    size_t count = 0;
    const upb_StringView *items = field(capabilities, &count);
    return berth_text_in(text, items, count);
}

/* Whether the host has one of the engine's runtimes: any of them, or `only` that one. */
static bool shares_runtime(const RouteInput *input, const berth_v1_Capabilities *capabilities,
                           int32_t only)
{
    size_t count = 0;
    const int32_t *runtimes = berth_v1_Capabilities_runtimes(capabilities, &count);
    for (size_t i = 0; i < count; i++) {
        if ((!only || runtimes[i] == only) && hardware_has_runtime(input->hardware, runtimes[i])) {
            return true;
        }
    }
    return false;
}

/* Empty if the engine can take the request. */
static upb_StringView find_rejection(const RouteInput *input, const berth_v1_EngineInfo *engine,
                                     upb_Arena *arena)
{
    const berth_v1_Error *problem = berth_v1_EngineInfo_problem(engine);
    if (problem) {
        return berth_text_format(arena, "%s: %.*s", WORD(ErrorCode, berth_v1_Error_code(problem)),
                                 BERTH_TEXT_ARGS(berth_v1_Error_message(problem)));
    }
    const berth_v1_Capabilities *capabilities = berth_v1_EngineInfo_capabilities(engine);
    upb_StringView kind = berth_v1_Request_kind(input->request);
    if (kind.size && !LISTS(capabilities, kinds, kind)) {
        return berth_text_format(arena, "lacks the kind '%.*s'", BERTH_TEXT_ARGS(kind));
    }
    upb_StringView format = berth_v1_Model_format(input->model);
    if (!LISTS(capabilities, native_formats, format) &&
        !LISTS(capabilities, readable_formats, format)) {
        return berth_text_format(arena, "cannot read the format '%.*s'", BERTH_TEXT_ARGS(format));
    }
    size_t count = 0;
    const int32_t *runtimes = berth_v1_Capabilities_runtimes(capabilities, &count);
    if (count && !shares_runtime(input, capabilities, 0)) {
        upb_StringView text = berth_text("needs a runtime that this machine lacks:");
        for (size_t i = 0; i < count; i++) {
            text = berth_text_format(arena, "%s%s %s", text.data, i ? " or" : "",
                                     WORD(Runtime, runtimes[i]));
        }
        return text;
    }
    const upb_StringView *features = berth_v1_Request_features(input->request, &count);
    for (size_t i = 0; i < count; i++) {
        if (!LISTS(capabilities, features, features[i])) {
            return berth_text_format(arena, "lacks the feature '%.*s'",
                                     BERTH_TEXT_ARGS(features[i]));
        }
    }
    return berth_text("");
}

static void score(const RouteInput *input, const berth_v1_EngineInfo *engine,
                  berth_v1_RouteCandidate *candidate, upb_Arena *arena)
{
    const berth_v1_Capabilities *capabilities = berth_v1_EngineInfo_capabilities(engine);
    const berth_v1_Routing *routing = berth_v1_Request_routing(input->request);
    int32_t preferred = routing ? berth_v1_Routing_preferred_runtime(routing) : 0;
    int64_t total = berth_v1_EngineInfo_priority(engine);
    upb_StringView why = berth_text_format(arena, "priority %d", (int)total);
    if (preferred && shares_runtime(input, capabilities, preferred)) {
        total += SCORE_PREFERRED_RUNTIME;
        why = berth_text_format(arena, "%s + %d for the preferred runtime", why.data,
                                SCORE_PREFERRED_RUNTIME);
    }
    if (LISTS(capabilities, native_formats, berth_v1_Model_format(input->model))) {
        total += SCORE_NATIVE_FORMAT;
        why =
            berth_text_format(arena, "%s + %d for a native format", why.data, SCORE_NATIVE_FORMAT);
    }
    berth_v1_RouteCandidate_set_score(candidate, total > INT32_MAX ? INT32_MAX : (int32_t)total);
    berth_v1_RouteCandidate_set_explanation(candidate, why);
}

static bool is_rejected(const berth_v1_RouteCandidate *candidate)
{
    return berth_v1_RouteCandidate_rejection(candidate).size > 0;
}

static int higher_first(int32_t a, int32_t b)
{
    return (a < b) - (a > b);
}

static int best_first(const void *left, const void *right)
{
    const berth_v1_RouteCandidate *a = *(berth_v1_RouteCandidate *const *)left;
    const berth_v1_RouteCandidate *b = *(berth_v1_RouteCandidate *const *)right;
    const int orders[] = {
        is_rejected(a) - is_rejected(b),
        berth_v1_RouteCandidate_pinned(b) - berth_v1_RouteCandidate_pinned(a),
        higher_first(berth_v1_RouteCandidate_score(a), berth_v1_RouteCandidate_score(b)),
        higher_first(berth_v1_RouteCandidate_priority(a), berth_v1_RouteCandidate_priority(b)),
        berth_text_compare(berth_v1_RouteCandidate_engine(a), berth_v1_RouteCandidate_engine(b)),
        berth_text_compare(berth_v1_RouteCandidate_rejection(a),
                           berth_v1_RouteCandidate_rejection(b)),
    };
    for (size_t i = 0; i < sizeof orders / sizeof orders[0]; i++) {
        if (orders[i]) {
            return orders[i];
        }
    }
    return 0;
}

static void refuse(berth_v1_RouteDecision *decision, upb_StringView pin, upb_Arena *arena)
{
    berth_buffer text = {0};
    if (pin.size) {
        berth_buffer_format(&text, "the pinned engine '%.*s' cannot", BERTH_TEXT_ARGS(pin));
    } else {
        berth_buffer_add_text(&text, "no engine can");
    }
    berth_buffer_format(&text, " run %.*s",
                        BERTH_TEXT_ARGS(berth_v1_RouteDecision_model(decision)));
    size_t count = 0;
    const berth_v1_RouteCandidate *const *all = berth_v1_RouteDecision_candidates(decision, &count);
    bool pin_exists = !pin.size;
    for (size_t i = 0; i < count; i++) {
        upb_StringView reason = is_rejected(all[i])
                                    ? berth_v1_RouteCandidate_rejection(all[i])
                                    : berth_text("could, with 'Berth-Fallback: allow'");
        berth_buffer_format(&text, "; %.*s: %.*s",
                            BERTH_TEXT_ARGS(berth_v1_RouteCandidate_engine(all[i])),
                            BERTH_TEXT_ARGS(reason));
        pin_exists |= berth_v1_RouteCandidate_pinned(all[i]);
    }
    if (!pin_exists || !count) {
        berth_buffer_add_text(&text, count ? "; no engine has that name" : "; none is installed");
    }
    berth_error error;
    BERTH_FAIL(&error, NO_ROUTE, "%s", text.data);
    berth_v1_RouteDecision_set_refusal(decision, berth_error_to_message(&error, arena));
    berth_buffer_free(&text);
}

berth_v1_RouteDecision *route_engine(const RouteInput *input, upb_Arena *arena)
{
    const berth_v1_Routing *routing = berth_v1_Request_routing(input->request);
    upb_StringView pin = routing ? berth_v1_Routing_engine(routing) : berth_text("");
    berth_v1_RouteDecision *decision = berth_v1_RouteDecision_new(arena);
    berth_v1_RouteDecision_set_model(decision, berth_v1_Model_name(input->model));
    berth_v1_RouteDecision_set_format(decision, berth_v1_Model_format(input->model));
    berth_v1_RouteDecision_set_kind(decision, berth_v1_Request_kind(input->request));

    for (size_t i = 0; i < input->engine_count; i++) {
        const berth_v1_EngineInfo *engine = input->engines[i];
        upb_StringView name = berth_v1_EngineInfo_name(engine);
        berth_v1_RouteCandidate *candidate = berth_v1_RouteDecision_add_candidates(decision, arena);
        berth_v1_RouteCandidate_set_engine(candidate,
                                           name.size ? name : berth_v1_EngineInfo_source(engine));
        berth_v1_RouteCandidate_set_priority(candidate, berth_v1_EngineInfo_priority(engine));
        berth_v1_RouteCandidate_set_pinned(candidate,
                                           pin.size && upb_StringView_IsEqual(pin, name));
        berth_v1_RouteCandidate_set_rejection(candidate, find_rejection(input, engine, arena));
        if (!is_rejected(candidate)) {
            score(input, engine, candidate, arena);
        }
    }
    size_t count = 0;
    berth_v1_RouteCandidate **all = berth_v1_RouteDecision_mutable_candidates(decision, &count);
    if (count) {
        qsort(all, count, sizeof(void *), best_first);
    }

    bool must_be_pinned = pin.size && !berth_v1_Routing_allow_fallback(routing);
    if (count && !is_rejected(all[0]) &&
        (!must_be_pinned || berth_v1_RouteCandidate_pinned(all[0]))) {
        berth_v1_RouteDecision_set_engine(decision, berth_v1_RouteCandidate_engine(all[0]));
    } else {
        refuse(decision, must_be_pinned ? pin : berth_text(""), arena);
    }
    return decision;
}

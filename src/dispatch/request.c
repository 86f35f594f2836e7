#include "dispatch/request.h"

#include "base/fields.h"
#include "base/sampling.h"

static const double LONGEST_TIMEOUT_SECONDS = 1e7;

static bool check_stops(const berth_v1_Generate *generate, berth_error *error)
{
    size_t count = 0;
    const upb_StringView *stops = berth_v1_Generate_stop(generate, &count);
    for (size_t i = 0; i < count; i++) {
        if (count > MOST_STOPS || stops[i].size > LONGEST_STOP) {
            return BERTH_FAIL(error, INVALID_REQUEST,
                              "'stop' takes at most %d strings of at most %d bytes", MOST_STOPS,
                              LONGEST_STOP);
        }
    }
    return true;
}

static bool check_template_arguments(const berth_v1_Generate *generate, berth_error *error)
{
    size_t count = 0;
    const berth_v1_TemplateArgument *const *all =
        berth_v1_Generate_template_arguments(generate, &count);
    for (size_t i = 0; i < count; i++) {
        if (berth_text_is(berth_v1_TemplateArgument_name(all[i]), "messages")) {
            return BERTH_FAIL(error, INVALID_REQUEST,
                              "a template argument may not be named 'messages'");
        }
    }
    return true;
}

static bool check_resume(const berth_v1_Generate *generate, berth_error *error)
{
    const berth_v1_Resume *resume = berth_v1_Generate_resume(generate);
    const berth_v1_Sampling *sampling = berth_v1_Generate_sampling(generate);
    size_t count = 0;
    if (resume) {
        berth_v1_Resume_choices(resume, &count);
    }
    return !resume ||
           (count == berth_count_choices(generate) && sampling &&
            berth_v1_Sampling_has_seed(sampling)) ||
           BERTH_FAIL(error, INVALID_REQUEST,
                      "'resume' needs the first request's seed, and one entry for each choice");
}

static bool check_generate(const berth_v1_Generate *generate, berth_error *error)
{
    size_t messages = 0;
    size_t prompts = 0;
    if (generate) {
        berth_v1_Generate_messages(generate, &messages);
        berth_v1_Generate_prompts(generate, &prompts);
    }
    if (!messages == !prompts) {
        return BERTH_FAIL(error, INVALID_REQUEST, "a generation needs either messages or a prompt");
    }
    if (berth_count_choices(generate) > MOST_CHOICES) {
        return BERTH_FAIL(error, INVALID_REQUEST,
                          "the request asks for %zu choices; the most is %d",
                          berth_count_choices(generate), MOST_CHOICES);
    }
    if (berth_v1_Generate_has_max_tokens(generate) && !berth_v1_Generate_max_tokens(generate)) {
        return BERTH_FAIL(error, INVALID_REQUEST, "'max_tokens' must be at least 1");
    }
    if (berth_v1_Generate_top_logprobs(generate) > MOST_TOP_LOGPROBS) {
        return BERTH_FAIL(error, INVALID_REQUEST, "'top_logprobs' is %u; the most is %d",
                          berth_v1_Generate_top_logprobs(generate), MOST_TOP_LOGPROBS);
    }
    return check_stops(generate, error) && check_template_arguments(generate, error) &&
           check_resume(generate, error) &&
           sampling_check(berth_v1_Generate_sampling(generate), error);
}

bool request_complete(berth_v1_Request *request, upb_Arena *arena, berth_error *error)
{
    if (!berth_v1_Request_model(request).size) {
        return BERTH_FAIL(error, INVALID_REQUEST, "'model' is missing; 'berth ls' lists the names");
    }
    double timeout = berth_v1_Request_timeout_seconds(request);
    if (!(timeout >= 0 && timeout <= LONGEST_TIMEOUT_SECONDS)) {
        return BERTH_FAIL(error, INVALID_REQUEST, "the timeout is %g s, but must be from 0 to %g",
                          timeout, LONGEST_TIMEOUT_SECONDS);
    }
    if (!berth_v1_Request_kind(request).size) {
        berth_v1_Request_set_kind(request, berth_text("generate"));
    }
    const berth_v1_Generate *generate = berth_v1_Request_generate(request);
    if (!generate && !berth_text_is(berth_v1_Request_kind(request), "generate")) {
        return true;
    }
    if (!check_generate(generate, error)) {
        return false;
    }
    if (berth_v1_Generate_has_top_logprobs(generate)) {
        berth_v1_Request_add_features(request, berth_text("logprobs"), arena);
    }
    if (berth_count_choices(generate) > 1) {
        berth_v1_Request_add_features(request, berth_text("choices"), arena);
    }
    if (berth_v1_Generate_has_resume(generate)) {
        berth_v1_Request_add_features(request, berth_text("resume"), arena);
    }
    return true;
}

void request_apply_defaults(berth_v1_Request *request, const berth_v1_ModelSettings *settings,
                            upb_Arena *arena)
{
    if (!berth_v1_Request_has_generate(request)) {
        return;
    }
    berth_v1_Generate *generate = berth_v1_Request_mutable_generate(request, arena);
    berth_v1_Sampling *sampling =
        BERTH_CLONE(Sampling, berth_v1_ModelSettings_sampling(settings), arena);
    fields_overlay(UPB_UPCAST(sampling), (const upb_Message *)berth_v1_Generate_sampling(generate),
                   schema_message("Sampling"), arena);
    berth_v1_Generate_set_sampling(generate, sampling);

    /* The later of two arguments holds, so the request's own go last. */
    size_t count = 0;
    const berth_v1_TemplateArgument *const *own =
        berth_v1_Generate_template_arguments(generate, &count);
    berth_v1_Generate_clear_template_arguments(generate);
    upb_StringView name;
    upb_StringView json;
    for (size_t at = kUpb_Map_Begin;
         berth_v1_ModelSettings_template_arguments_next(settings, &name, &json, &at);) {
        berth_v1_TemplateArgument *argument =
            berth_v1_Generate_add_template_arguments(generate, arena);
        berth_v1_TemplateArgument_set_name(argument, name);
        berth_v1_TemplateArgument_set_json(argument, json);
    }
    for (size_t i = 0; i < count; i++) {
        berth_v1_TemplateArgument *argument =
            berth_v1_Generate_add_template_arguments(generate, arena);
        berth_v1_TemplateArgument_set_name(argument, berth_v1_TemplateArgument_name(own[i]));
        berth_v1_TemplateArgument_set_json(argument, berth_v1_TemplateArgument_json(own[i]));
    }
}

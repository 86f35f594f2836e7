#include "http/openai/openai.h"

#include "dispatch/request.h"

#include <stdlib.h>
#include <string.h>

/* What OpenAI's plain completions give when the client does not say. */
enum { DEFAULT_COMPLETION_TOKENS = 16 };

static bool has_text(json_object *value, const char *text)
{
    return json_object_is_type(value, json_type_string) &&
           strcmp(json_object_get_string(value), text) == 0;
}

static size_t length_of(json_object *array)
{
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

/* Ignoring one of these would give an answer that looks right, and is not what was asked for. */
static void refuse_unsupported(JsonReader *reader, json_object *body)
{
    json_object *format = json_field(reader, body, "response_format", json_type_object);
    json_object *choice = json_object_object_get(body, "tool_choice");
    json_object *modalities = json_field(reader, body, "modalities", json_type_array);
    int64_t best_of = 0;
    int64_t choices = 1;
    bool has_choices = json_whole(reader, body, "n", 1, MOST_CHOICES, &choices);
    const struct {
        const char *name;
        bool is_used;
    } fields[] = {
        {"tools", length_of(json_field(reader, body, "tools", json_type_array)) &&
                      !has_text(choice, "none")},
        {"functions", length_of(json_field(reader, body, "functions", json_type_array))},
        {"response_format", format && !has_text(json_object_object_get(format, "type"), "text")},
        {"tool_choice", choice && !has_text(choice, "none") && !has_text(choice, "auto")},
        {"json_schema", json_object_object_get(body, "json_schema")},
        {"guided_json", json_object_object_get(body, "guided_json")},
        {"guided_regex", json_object_object_get(body, "guided_regex")},
        {"guided_choice", json_object_object_get(body, "guided_choice")},
        {"structured_outputs", json_object_object_get(body, "structured_outputs")},
        {"modalities", length_of(modalities) > 1 ||
                           (length_of(modalities) &&
                            !has_text(json_object_array_get_idx(modalities, 0), "text"))},
        {"audio", json_object_object_get(body, "audio")},
        {"grammar", json_object_get_string_len(json_object_object_get(body, "grammar"))},
        {"suffix", json_object_get_string_len(json_object_object_get(body, "suffix"))},
        {"best_of", json_whole(reader, body, "best_of", 1, INT32_MAX, &best_of) &&
                        best_of != (has_choices ? choices : 1)},
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        if (fields[i].is_used) {
            JSON_REFUSE(reader, UNSUPPORTED, "'%s' is not supported; leave it out", fields[i].name);
        }
    }
}

static upb_StringView read_content(JsonReader *reader, json_object *message)
{
    json_object *parts = json_object_object_get(message, "content");
    if (!json_object_is_type(parts, json_type_array)) {
        return json_text_of(reader, json_field(reader, message, "content", json_type_string));
    }
    berth_buffer joined = {0};
    for (size_t i = 0; i < length_of(parts) && !reader->failed; i++) {
        json_object *part = json_object_array_get_idx(parts, i);
        json_object *type = json_field(reader, part, "type", json_type_string);
        json_object *text = json_field(reader, part, "text", json_type_string);
        if (!has_text(type, "text") && type) {
            JSON_REFUSE(reader, UNSUPPORTED, "content of type '%s' is not supported; send text",
                        json_object_get_string(type));
        } else if (!text) {
            JSON_REFUSE(reader, INVALID_REQUEST, "a part of 'content' needs 'type' and 'text'");
        }
        berth_buffer_add_text(&joined, i ? "\n" : "");
        berth_buffer_add(&joined, json_object_get_string(text), json_object_get_string_len(text));
    }
    upb_StringView content =
        berth_text_mend(reader->arena, (upb_StringView){joined.data, joined.size});
    berth_buffer_free(&joined);
    return content;
}

static void read_message(JsonReader *reader, json_object *message, berth_v1_Message *out)
{
    json_object *role = json_field(reader, message, "role", json_type_string);
    if (!has_text(role, "user") && !has_text(role, "assistant") && !has_text(role, "system") &&
        !has_text(role, "developer") && !has_text(role, "tool")) {
        JSON_REFUSE(reader, INVALID_REQUEST,
                    "'role' must be system, developer, user, assistant or tool");
    }
    if (length_of(json_object_object_get(message, "tool_calls"))) {
        JSON_REFUSE(reader, UNSUPPORTED, "'tool_calls' is not supported; leave it out");
    }
    if (!json_object_object_get(message, "content") && !has_text(role, "assistant")) {
        JSON_REFUSE(reader, INVALID_REQUEST, "'content' is missing");
    }
    berth_v1_Message_set_role(out, json_text_of(reader, role));
    berth_v1_Message_set_text(out, read_content(reader, message));
}

static void read_chat(JsonReader *reader, json_object *body, berth_v1_Generate *generate)
{
    json_object *messages = json_field(reader, body, "messages", json_type_array);
    if (!length_of(messages)) {
        JSON_REFUSE(reader, INVALID_REQUEST, "'messages' must have at least one message");
    }
    for (size_t i = 0; i < length_of(messages) && !reader->failed; i++) {
        read_message(reader, json_object_array_get_idx(messages, i),
                     berth_v1_Generate_add_messages(generate, reader->arena));
        if (reader->failed) {
            berth_error_wrap(reader->error, "messages[%zu]", i);
        }
    }
    int64_t alternatives = 0;
    json_whole(reader, body, "top_logprobs", 0, MOST_TOP_LOGPROBS, &alternatives);
    if (json_flag(reader, body, "logprobs")) {
        berth_v1_Generate_set_top_logprobs(generate, (uint32_t)alternatives);
    } else if (alternatives) {
        JSON_REFUSE(reader, INVALID_REQUEST, "'top_logprobs' needs 'logprobs': true");
    }
    json_object *arguments = json_field(reader, body, "chat_template_kwargs", json_type_object);
    if (arguments) {
        json_object_object_foreach(arguments, name, value)
        {
            berth_v1_TemplateArgument *out =
                berth_v1_Generate_add_template_arguments(generate, reader->arena);
            berth_v1_TemplateArgument_set_name(out,
                                               berth_text_mend(reader->arena, berth_text(name)));
            berth_v1_TemplateArgument_set_json(
                out, berth_text_mend(reader->arena, berth_text(json_object_to_json_string(value))));
        }
    }
}

static void read_prompt(JsonReader *reader, json_object *prompt, berth_v1_Generate *generate)
{
    berth_v1_Prompt *out = berth_v1_Generate_add_prompts(generate, reader->arena);
    bool is_text = json_object_is_type(prompt, json_type_string);
    bool is_tokens = length_of(prompt);
    for (size_t i = 0; i < length_of(prompt); i++) {
        json_object *token = json_object_array_get_idx(prompt, i);
        is_tokens &= json_object_is_type(token, json_type_int);
        berth_v1_Prompt_add_tokens(out, json_object_get_int(token), reader->arena);
    }
    if (is_text) {
        berth_v1_Prompt_set_text(out, json_text_of(reader, prompt));
    } else if (!is_tokens) {
        JSON_REFUSE(reader, INVALID_REQUEST,
                    "'prompt' must be a string, an array of token ids, or an array of those");
    }
}

static void read_completion(JsonReader *reader, json_object *body, berth_v1_Generate *generate,
                            Manner *manner)
{
    json_object *prompt = json_object_object_get(body, "prompt");
    bool is_batch = length_of(prompt) &&
                    !json_object_is_type(json_object_array_get_idx(prompt, 0), json_type_int);
    bool has_tokens = false;
    for (size_t i = 0; i < (is_batch ? length_of(prompt) : 1); i++) {
        json_object *one = is_batch ? json_object_array_get_idx(prompt, i) : prompt;
        has_tokens |= length_of(one) > 0;
        read_prompt(reader, one, generate);
    }
    int64_t alternatives = 0;
    if (json_whole(reader, body, "logprobs", 0, MOST_TOP_LOGPROBS, &alternatives)) {
        berth_v1_Generate_set_top_logprobs(generate, (uint32_t)alternatives);
    }
    manner->echoes = json_flag(reader, body, "echo");
    if (manner->echoes && (has_tokens || berth_v1_Generate_has_top_logprobs(generate))) {
        JSON_REFUSE(reader, UNSUPPORTED, "'echo' is not supported with 'logprobs' or token ids");
    }
    berth_v1_Generate_set_max_tokens(generate, DEFAULT_COMPLETION_TOKENS);
}

static void read_logit_bias(JsonReader *reader, json_object *biases, berth_v1_Sampling *sampling)
{
    json_object_object_foreach(biases, name, value)
    {
        char *end = NULL;
        long token = strtol(name, &end, 10);
        if (!*name || *end || token < 0 || token > INT32_MAX ||
            !(json_object_is_type(value, json_type_int) ||
              json_object_is_type(value, json_type_double))) {
            JSON_REFUSE(reader, INVALID_REQUEST, "'logit_bias' must map token ids to numbers");
        }
        berth_v1_LogitBias *bias = berth_v1_Sampling_add_logit_bias(sampling, reader->arena);
        berth_v1_LogitBias_set_token(bias, (int32_t)token);
        berth_v1_LogitBias_set_bias(bias, (float)json_object_get_double(value));
    }
}

static void read_sampling(JsonReader *reader, json_object *body, berth_v1_Sampling *sampling)
{
    static const struct {
        const char *name;
        void (*set)(berth_v1_Sampling *, float);
    } NUMBERS[] = {
        {"temperature", berth_v1_Sampling_set_temperature},
        {"top_p", berth_v1_Sampling_set_top_p},
        {"min_p", berth_v1_Sampling_set_min_p},
        {"presence_penalty", berth_v1_Sampling_set_presence_penalty},
        {"frequency_penalty", berth_v1_Sampling_set_frequency_penalty},
        {"repeat_penalty", berth_v1_Sampling_set_repeat_penalty},
        {"repetition_penalty", berth_v1_Sampling_set_repeat_penalty},
    };
    for (size_t i = 0; i < COUNT_OF(NUMBERS); i++) {
        json_object *number = json_field(reader, body, NUMBERS[i].name, json_type_double);
        if (number) {
            NUMBERS[i].set(sampling, (float)json_object_get_double(number));
        }
    }
    /* Clients written for other local servers say "no limit" and "any seed" with -1. */
    int64_t whole = 0;
    if (json_whole(reader, body, "top_k", -1, INT32_MAX, &whole)) {
        berth_v1_Sampling_set_top_k(sampling, whole < 0 ? 0 : (uint32_t)whole);
    }
    if (json_whole(reader, body, "seed", INT64_MIN, INT64_MAX, &whole) && whole != -1) {
        berth_v1_Sampling_set_seed(sampling, (uint64_t)whole);
    }
    json_object *biases = json_field(reader, body, "logit_bias", json_type_object);
    if (biases) {
        read_logit_bias(reader, biases, sampling);
    }
}

static void read_limits(JsonReader *reader, json_object *body, berth_v1_Generate *generate)
{
    int64_t whole = 0;
    if (json_whole(reader, body, "max_completion_tokens", -1, INT32_MAX, &whole) ||
        json_whole(reader, body, "max_tokens", -1, INT32_MAX, &whole)) {
        berth_v1_Generate_set_max_tokens(generate, whole < 0 ? INT32_MAX : (uint32_t)whole);
    }
    if (json_whole(reader, body, "n", 1, MOST_CHOICES, &whole)) {
        berth_v1_Generate_set_choices(generate, (uint32_t)whole);
    }
    berth_v1_Generate_set_ignore_eos(generate, json_flag(reader, body, "ignore_eos"));
    json_object *stop = json_object_object_get(body, "stop");
    bool is_list = json_object_is_type(stop, json_type_array);
    for (size_t i = 0; i < (is_list ? length_of(stop) : stop != NULL); i++) {
        json_object *one = is_list ? json_object_array_get_idx(stop, i) : stop;
        if (!json_object_is_type(one, json_type_string)) {
            JSON_REFUSE(reader, INVALID_REQUEST, "'stop' must be a string or an array of strings");
            return;
        }
        berth_v1_Generate_add_stop(generate, json_text_of(reader, one), reader->arena);
    }
}

berth_v1_Request *openai_read_request(JsonReader *reader, json_object *body, Manner *manner)
{
    berth_v1_Request *request = berth_v1_Request_new(reader->arena);
    berth_v1_Generate *generate = berth_v1_Request_mutable_generate(request, reader->arena);
    berth_v1_Request_set_model(
        request, json_text_of(reader, json_field(reader, body, "model", json_type_string)));
    refuse_unsupported(reader, body);
    if (manner->is_chat) {
        read_chat(reader, body, generate);
    } else {
        read_completion(reader, body, generate, manner);
    }
    read_limits(reader, body, generate);
    read_sampling(reader, body, berth_v1_Generate_mutable_sampling(generate, reader->arena));
    manner->streams = json_flag(reader, body, "stream");
    manner->includes_usage = json_flag(
        reader, json_field(reader, body, "stream_options", json_type_object), "include_usage");
    return request;
}

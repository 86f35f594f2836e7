#include "http/routes.h"

#include "http/openai/openai.h"

static void generate(Exchange *exchange, bool is_chat)
{
    berth_error error;
    JsonReader reader = {.arena = upb_Arena_New(), .error = &error};
    Manner manner = {.is_chat = is_chat};
    berth_v1_Request *request = openai_read_request(&reader, exchange_json(exchange), &manner);
    if (reader.failed) {
        exchange_fail(exchange, &error);
    } else {
        relay_request(exchange, request, reader.arena,
                      openai_translator(request, manner, exchange_arena(exchange)));
    }
    upb_Arena_Free(reader.arena);
}

static void chat_completions(Exchange *exchange)
{
    generate(exchange, true);
}

static void completions(Exchange *exchange)
{
    generate(exchange, false);
}

static json_object *describe_model(const berth_v1_ListedModel *listed)
{
    const berth_v1_Model *model = berth_v1_ListedModel_model(listed);
    json_object *out = json_object_new_object();
    json_put(out, "id", json_text(berth_v1_Model_name(model)));
    json_put(out, "object", json_object_new_string("model"));
    json_put(out, "created",
             json_object_new_int64(berth_v1_Model_modified_unix_nanos(model) / 1000000000));
    json_put(out, "owned_by", json_object_new_string("berth"));
    /* Clients look for it under OpenRouter's name, or vLLM's. */
    json_put(out, "context_length", json_object_new_int64(berth_v1_ListedModel_context(listed)));
    json_put(out, "max_model_len", json_object_new_int64(berth_v1_ListedModel_context(listed)));
    if (berth_v1_Model_has_problem(model)) {
        json_put(out, "problem", json_text(berth_v1_Error_message(berth_v1_Model_problem(model))));
    }
    return out;
}

static void write_models(const berth_v1_Answer *answer, berth_buffer *out)
{
    size_t count = 0;
    const berth_v1_ListedModel *const *models =
        berth_v1_ModelList_models(berth_v1_Answer_models(answer), &count);
    json_object *body = json_object_new_object();
    json_put(body, "object", json_object_new_string("list"));
    json_object *data = json_put(body, "data", json_object_new_array());
    for (size_t i = 0; i < count; i++) {
        json_push(data, describe_model(models[i]));
    }
    json_write(out, body);
}

static void write_model(const berth_v1_Answer *answer, berth_buffer *out)
{
    json_write(out,
               describe_model(berth_v1_ModelList_models(berth_v1_Answer_models(answer), NULL)[0]));
}

static void ask_for_models(Exchange *exchange, const char *name)
{
    berth_v1_Query *query = berth_v1_Query_new(exchange_arena(exchange));
    berth_v1_ModelsQuery *asked = berth_v1_Query_mutable_models(query, exchange_arena(exchange));
    berth_v1_ModelsQuery_set_details(asked, true);
    berth_v1_ModelsQuery_set_model(asked, berth_text(name));
    relay_query(exchange, query, *name ? write_model : write_models);
}

static void list_models(Exchange *exchange)
{
    ask_for_models(exchange, "");
}

static void get_model(Exchange *exchange)
{
    ask_for_models(exchange, exchange_rest_of_path(exchange));
}

const Route OPENAI_ROUTES[] = {
    {"POST", "/v1/chat/completions", chat_completions, .takes_json = true},
    {"POST", "/v1/completions", completions, .takes_json = true},
    {"GET", "/v1/models", list_models},
    {"GET", "/v1/models/*", get_model},
    {0},
};

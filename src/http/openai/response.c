#include "http/openai/openai.h"

#include "dispatch/request.h"
#include "http/errors.h"

#include <inttypes.h>
#include <sys/param.h>
#include <time.h>

enum { LOGPROB_LISTS = 4 };
static const char *const CHAT_LISTS[LOGPROB_LISTS] = {"content"};
static const char *const PLAIN_LISTS[LOGPROB_LISTS] = {"tokens", "token_logprobs", "text_offset",
                                                       "top_logprobs"};

/* What one choice has that the client does not have yet. */
typedef struct {
    berth_buffer text;
    berth_buffer
        logprobs[LOGPROB_LISTS]; /* Items of JSON arrays, as text: trees take 20 times more. */
    size_t characters;           /* In all of its text so far. */
    berth_v1_FinishReason finish_reason;
    bool was_begun;
} Choice;

typedef struct {
    Manner manner;
    upb_StringView id;
    upb_StringView model;
    int64_t created;
    Choice *choices;
    size_t choice_count;
    size_t unfinished;
    size_t last_to_finish;
} Response;

static json_object *piece_as_text(const berth_v1_Logprob *logprob, upb_Arena *arena)
{
    return json_text(berth_text_mend(arena, berth_v1_Logprob_piece(logprob)));
}

static json_object *chat_logprob(const berth_v1_Logprob *logprob, upb_Arena *arena)
{
    json_object *out = json_object_new_object();
    json_put(out, "token", piece_as_text(logprob, arena));
    json_put(out, "logprob", json_object_new_double(berth_v1_Logprob_logprob(logprob)));
    json_object *bytes = json_put(out, "bytes", json_object_new_array());
    upb_StringView piece = berth_v1_Logprob_piece(logprob);
    for (size_t i = 0; i < piece.size; i++) {
        json_push(bytes, json_object_new_int((uint8_t)piece.data[i]));
    }
    return out;
}

static json_object *list_in(json_object *object, const char *name)
{
    json_object *list = json_object_object_get(object, name);
    return list ? list : json_put(object, name, json_object_new_array());
}

static void add_item(berth_buffer *list, json_object *item)
{
    berth_buffer_add_text(list, list->size ? "," : "[");
    json_write(list, item);
}

static void add_logprobs(const Response *response, Choice *choice, const berth_v1_Delta *delta)
{
    upb_Arena *arena = upb_Arena_New();
    const berth_v1_Logprob *own = berth_v1_Delta_logprob(delta);
    size_t count = 0;
    const berth_v1_Logprob *const *top = berth_v1_Delta_top_logprobs(delta, &count);
    if (response->manner.is_chat) {
        json_object *entry = chat_logprob(own, arena);
        json_object *alternatives = list_in(entry, "top_logprobs");
        for (size_t i = 0; i < count; i++) {
            json_push(alternatives, chat_logprob(top[i], arena));
        }
        add_item(&choice->logprobs[0], entry);
    } else {
        json_object *alternatives = json_object_new_object();
        for (size_t i = 0; i < count; i++) {
            const char *name = berth_text_mend(arena, berth_v1_Logprob_piece(top[i])).data;
            if (!json_object_object_get(alternatives, name)) {
                json_object_object_add(alternatives, name,
                                       json_object_new_double(berth_v1_Logprob_logprob(top[i])));
            }
        }
        json_object *items[LOGPROB_LISTS] = {
            piece_as_text(own, arena), json_object_new_double(berth_v1_Logprob_logprob(own)),
            json_object_new_uint64(choice->characters), alternatives};
        for (size_t i = 0; i < LOGPROB_LISTS; i++) {
            add_item(&choice->logprobs[i], items[i]);
        }
    }
    upb_Arena_Free(arena);
}

static json_object *take_logprobs(const Response *response, Choice *choice)
{
    json_object *all = choice->logprobs[0].size ? json_object_new_object() : NULL;
    for (size_t i = 0; i < LOGPROB_LISTS && choice->logprobs[i].size; i++) {
        berth_buffer_add_text(&choice->logprobs[i], "]");
        json_put(all, (response->manner.is_chat ? CHAT_LISTS : PLAIN_LISTS)[i],
                 json_raw(&choice->logprobs[i]));
    }
    return all;
}

/* Hands over what the choice has gathered. */
static json_object *take_choice(Response *response, size_t index, bool with_finish)
{
    Choice *choice = &response->choices[index];
    json_object *text = json_text((upb_StringView){choice->text.data, choice->text.size});
    json_object *out = json_object_new_object();
    json_put(out, "index", json_object_new_uint64(index));
    if (response->manner.is_chat) {
        json_object *message =
            json_put(out, response->manner.streams ? "delta" : "message", json_object_new_object());
        if (!choice->was_begun) {
            json_put(message, "role", json_object_new_string("assistant"));
        }
        json_put(message, "content", text);
    } else {
        json_put(out, "text", text);
    }
    json_put(out, "logprobs", take_logprobs(response, choice));
    json_put(out, "finish_reason",
             with_finish ? json_object_new_string(WORD(FinishReason, choice->finish_reason))
                         : NULL);
    choice->text.size = 0;
    choice->was_begun = true;
    return out;
}

static json_object *new_body(const Response *response)
{
    const char *chat = response->manner.streams ? "chat.completion.chunk" : "chat.completion";
    json_object *body = json_object_new_object();
    json_put(body, "id", json_text(response->id));
    json_put(body, "object",
             json_object_new_string(response->manner.is_chat ? chat : "text_completion"));
    json_put(body, "created", json_object_new_int64(response->created));
    json_put(body, "model", json_text(response->model));
    list_in(body, "choices");
    return body;
}

static json_object *new_chunk(Response *response, size_t index, bool with_finish)
{
    json_object *body = new_body(response);
    json_push(list_in(body, "choices"), take_choice(response, index, with_finish));
    return body;
}

static void write_chunk(json_object *body, berth_buffer *out)
{
    berth_buffer_add_text(out, "data: ");
    json_write(out, body);
    berth_buffer_add_text(out, "\n\n");
}

static json_object *with_usage(json_object *body, const berth_v1_Usage *usage)
{
    int64_t prompt = usage ? berth_v1_Usage_prompt_tokens(usage) : 0;
    int64_t completion = usage ? berth_v1_Usage_completion_tokens(usage) : 0;
    json_object *out = json_put(body, "usage", json_object_new_object());
    json_put(out, "prompt_tokens", json_object_new_int64(prompt));
    json_put(out, "completion_tokens", json_object_new_int64(completion));
    json_put(out, "total_tokens", json_object_new_int64(prompt + completion));
    json_put(json_put(out, "prompt_tokens_details", json_object_new_object()), "cached_tokens",
             json_object_new_int64(usage ? berth_v1_Usage_cached_tokens(usage) : 0));
    return body;
}

static json_object *with_placement(json_object *body, const berth_v1_Placement *placement)
{
    json_object *out = json_put(body, "berth", json_object_new_object());
    json_put(out, "node", json_text(berth_v1_Placement_node(placement)));
    json_put(out, "engine", json_text(berth_v1_Placement_engine(placement)));
    json_put(out, "device", json_text(berth_v1_Placement_device(placement)));
    if (berth_v1_Placement_degraded(placement).size) {
        json_put(out, "degraded", json_text(berth_v1_Placement_degraded(placement)));
    }
    return body;
}

static void add_text(Choice *choice, upb_StringView text)
{
    berth_buffer_add(&choice->text, text.data, text.size);
    for (size_t i = 0; i < text.size; i++) {
        choice->characters += (text.data[i] & 0xC0) != 0x80;
    }
}

static void on_delta(Response *response, const berth_v1_Delta *delta, berth_buffer *out)
{
    size_t index = berth_v1_Delta_choice(delta);
    if (index >= response->choice_count) {
        return;
    }
    Choice *choice = &response->choices[index];
    if (berth_v1_Delta_has_logprob(delta)) {
        add_logprobs(response, choice, delta);
    }
    add_text(choice, berth_v1_Delta_text(delta));
    if (response->manner.streams && (choice->text.size || choice->logprobs[0].size)) {
        write_chunk(new_chunk(response, index, false), out);
    }
    if (berth_v1_Delta_finish_reason(delta)) {
        choice->finish_reason = berth_v1_Delta_finish_reason(delta);
        response->last_to_finish = index;
        /* The last one waits for `done`, which says where the stream ended. */
        if (--response->unfinished && response->manner.streams) {
            write_chunk(new_chunk(response, index, true), out);
        }
    }
}

static void on_done(Response *response, const berth_v1_Done *done, berth_buffer *out)
{
    const berth_v1_Placement *placement = berth_v1_Done_placement(done);
    if (!response->manner.streams) {
        json_object *body = new_body(response);
        for (size_t i = 0; i < response->choice_count; i++) {
            json_push(list_in(body, "choices"), take_choice(response, i, true));
        }
        json_write(out, with_placement(with_usage(body, berth_v1_Done_usage(done)), placement));
        return;
    }
    write_chunk(with_placement(new_chunk(response, response->last_to_finish, true), placement),
                out);
    if (response->manner.includes_usage) {
        write_chunk(
            with_placement(with_usage(new_body(response), berth_v1_Done_usage(done)), placement),
            out);
    }
    berth_buffer_add_text(out, "data: [DONE]\n\n");
}

static void write_event(void *state, const berth_v1_Event *event, berth_buffer *out)
{
    Response *response = state;
    if (berth_v1_Event_has_delta(event)) {
        on_delta(response, berth_v1_Event_delta(event), out);
    } else if (berth_v1_Event_has_done(event)) {
        on_done(response, berth_v1_Event_done(event), out);
    } else if (berth_v1_Event_has_error(event)) {
        berth_error error;
        berth_error_from_message(&error, berth_v1_Event_error(event));
        berth_buffer_add_text(out, "data: ");
        error_write(&error, out);
        berth_buffer_add_text(out, "\n\n");
    }
}

static size_t count_held(const void *state)
{
    const Response *response = state;
    size_t bytes = 0;
    for (size_t i = 0; i < response->choice_count; i++) {
        bytes += response->choices[i].text.size;
        for (size_t j = 0; j < LOGPROB_LISTS; j++) {
            bytes += response->choices[i].logprobs[j].size;
        }
    }
    return bytes;
}

static void release(void *state)
{
    Response *response = state;
    for (size_t i = 0; i < response->choice_count; i++) {
        berth_buffer_free(&response->choices[i].text);
        for (size_t j = 0; j < LOGPROB_LISTS; j++) {
            berth_buffer_free(&response->choices[i].logprobs[j]);
        }
    }
}

Translator openai_translator(const berth_v1_Request *request, Manner manner, upb_Arena *arena)
{
    const berth_v1_Generate *generate = berth_v1_Request_generate(request);
    /* A request with more is refused before it has any event. */
    size_t count = MIN(berth_count_choices(generate), MOST_CHOICES);
    uint64_t unique[2] = {0};
    uv_random(NULL, NULL, unique, sizeof unique, 0, NULL);
    Response *response = upb_Arena_Malloc(arena, sizeof *response);
    *response = (Response){
        .manner = manner,
        .id = berth_text_format(arena, "%s-%016" PRIx64 "%016" PRIx64,
                                manner.is_chat ? "chatcmpl" : "cmpl", unique[0], unique[1]),
        .model = berth_text_copy(arena, berth_v1_Request_model(request)),
        .created = time(NULL),
        .choices = upb_Arena_Malloc(arena, count * sizeof(Choice)),
        .choice_count = count,
        .unfinished = count,
    };
    for (size_t i = 0; i < count; i++) {
        response->choices[i] = (Choice){.finish_reason = berth_v1_FINISH_REASON_STOP};
        if (manner.echoes) {
            size_t prompt = i / MAX(berth_v1_Generate_choices(generate), 1);
            add_text(&response->choices[i],
                     berth_v1_Prompt_text(berth_v1_Generate_prompts(generate, NULL)[prompt]));
        }
    }
    return (Translator){.streams = manner.streams,
                        .write = write_event,
                        .count_held = count_held,
                        .release = release,
                        .state = response};
}

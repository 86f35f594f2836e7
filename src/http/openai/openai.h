/* OpenAI's chat completions and plain completions, which share most of their fields. */
#pragma once

#include "http/relay.h"

/* What the client wants of the response. */
typedef struct {
    bool is_chat;
    bool streams;
    bool includes_usage;
    bool echoes;
} Manner;

/* Sets `reader->failed` on a bad or unsupported field. */
berth_v1_Request *openai_read_request(JsonReader *reader, json_object *body, Manner *manner);

/* The translator's state is in `arena`. */
Translator openai_translator(const berth_v1_Request *request, Manner manner, upb_Arena *arena);

#include "capi/instance.h"

static berth_bytes make_request(const char *model, const berth_message *messages, size_t count,
                                upb_Arena *arena)
{
    berth_v1_Request *request = berth_v1_Request_new(arena);
    berth_v1_Request_set_model(request, berth_text_mend(arena, berth_text(model)));
    berth_v1_Generate *generate = berth_v1_Request_mutable_generate(request, arena);
    for (size_t i = 0; i < count; i++) {
        berth_v1_Message *message = berth_v1_Generate_add_messages(generate, arena);
        berth_v1_Message_set_role(message, berth_text_mend(arena, berth_text(messages[i].role)));
        berth_v1_Message_set_text(message, berth_text_mend(arena, berth_text(messages[i].text)));
    }
    return BERTH_ENCODE(Request, request, arena);
}

bool berth_chat(berth *self, const char *model, const berth_message *messages, size_t count,
                berth_text_handler on_text, void *user, berth_error *error)
{
    if (!instance_can_wait(self, error)) {
        return false;
    }
    upb_Arena *arena = upb_Arena_New();
    berth_stream *stream = berth_open(
        self, BERTH_PROTOBUF, make_request(model, messages, count, arena), NULL, NULL, error);
    bool ok = stream != NULL;
    bool wanted = ok;
    for (berth_bytes bytes; wanted && berth_read(stream, -1, &bytes) == BERTH_READ_MESSAGE;) {
        const berth_v1_Event *event = BERTH_DECODE(Event, bytes, arena);
        const berth_v1_Delta *delta = berth_v1_Event_delta(event);
        if (delta && berth_v1_Delta_text(delta).size) {
            wanted = on_text(user, berth_text_copy(arena, berth_v1_Delta_text(delta)).data);
        } else if (berth_v1_Event_has_error(event)) {
            berth_error_from_message(error, berth_v1_Event_error(event));
            ok = false;
        }
    }
    berth_close(stream);
    upb_Arena_Free(arena);
    return ok;
}

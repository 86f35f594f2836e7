#include "link/frame.h"

enum { LENGTH_SIZE = 4, LARGEST_FRAME = 0x50000000, KEPT_CAPACITY = 1 << 20 };

void frame_write(const Frame *frame, berth_buffer *out)
{
    char space[1024];
    upb_Arena *arena = upb_Arena_Init(space, sizeof space, &upb_alloc_global);
    berth_v1_Frame *message = berth_v1_Frame_new(arena);
    berth_v1_Frame_set_type(message, frame->type);
    berth_v1_Frame_set_id(message, frame->id);
    berth_v1_Frame_set_model(message, frame->model);
    berth_v1_Frame_set_credit(message, frame->credit);
    berth_v1_Frame_set_payload(message, (upb_StringView){frame->payload.data, frame->payload.size});
    berth_bytes bytes = BERTH_ENCODE(Frame, message, arena);

    uint8_t length[LENGTH_SIZE];
    for (size_t i = 0; i < LENGTH_SIZE; i++) {
        length[i] = (uint8_t)(bytes.size >> (8 * i));
    }
    berth_buffer_add(out, length, LENGTH_SIZE);
    berth_buffer_add(out, bytes.data, bytes.size);
    upb_Arena_Free(arena);
}

static bool read_one(const char *data, size_t size, FrameHandler handler, void *owner)
{
    char space[1024];
    upb_Arena *arena = upb_Arena_Init(space, sizeof space, &upb_alloc_global);
    const berth_v1_Frame *message =
        berth_v1_Frame_parse_ex(data, size, NULL, kUpb_DecodeOption_AliasString, arena);
    if (message) {
        upb_StringView payload = berth_v1_Frame_payload(message);
        handler(owner, &(Frame){
                           .type = berth_v1_Frame_type(message),
                           .id = berth_v1_Frame_id(message),
                           .model = berth_v1_Frame_model(message),
                           .credit = berth_v1_Frame_credit(message),
                           .payload = {payload.data, payload.size},
                       });
    }
    upb_Arena_Free(arena);
    return message != NULL;
}

bool frame_read_all(berth_buffer *input, FrameHandler handler, void *owner)
{
    size_t at = 0;
    while (input->size - at >= LENGTH_SIZE) {
        size_t size = 0;
        for (size_t i = 0; i < LENGTH_SIZE; i++) {
            size |= (size_t)(uint8_t)input->data[at + i] << (8 * i);
        }
        if (size > LARGEST_FRAME) {
            return false;
        }
        if (input->size - at - LENGTH_SIZE < size) {
            break;
        }
        if (!read_one(input->data + at + LENGTH_SIZE, size, handler, owner)) {
            return false;
        }
        at += LENGTH_SIZE + size;
    }
    berth_buffer_drop(input, at);
    if (!input->size && input->capacity > KEPT_CAPACITY) {
        berth_buffer_free(input);
    }
    return true;
}

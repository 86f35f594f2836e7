#include <berth/codec.h>
#include <stdio.h>

static void take_message(berth_error *error, berth_buffer *message)
{
    snprintf(error->message, sizeof error->message, "%s", message->data);
    berth_buffer_free(message);
}

void berth_error_set(berth_error *error, int32_t code, const char *format, ...)
{
    /* Through a buffer, since an argument may be the old message. */
    berth_buffer message = {0};
    va_list arguments;
    va_start(arguments, format);
    berth_buffer_vformat(&message, format, arguments);
    va_end(arguments);
    error->code = code;
    take_message(error, &message);
}

bool berth_error_wrap(berth_error *error, const char *format, ...)
{
    berth_buffer message = {0};
    va_list arguments;
    va_start(arguments, format);
    berth_buffer_vformat(&message, format, arguments);
    va_end(arguments);
    berth_buffer_format(&message, ": %s", error->message);
    take_message(error, &message);
    return false;
}

berth_v1_Error *berth_error_to_message(const berth_error *error, upb_Arena *arena)
{
    berth_v1_Error *message = berth_v1_Error_new(arena);
    berth_v1_Error_set_code(message, error->code);
    berth_v1_Error_set_message(message, berth_text_mend(arena, berth_text(error->message)));
    return message;
}

void berth_error_from_message(berth_error *error, const berth_v1_Error *message)
{
    berth_error_set(error, berth_v1_Error_code(message), "%.*s",
                    BERTH_TEXT_ARGS(berth_v1_Error_message(message)));
}

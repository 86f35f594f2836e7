/* The IDL's messages for C, and the few helpers that any code using them needs.
 *
 * This is the static library berth::codec, whose symbols are hidden: each plugin has its own copy.
 * Messages are upb's, and live as long as their arena. Running out of memory aborts. */
#ifndef BERTH_CODEC_H
#define BERTH_CODEC_H

#include <berth/plugin.h>
#include <berth/v1/engine.upb.h>
#include <berth/v1/error.upb.h>
#include <berth/v1/event.upb.h>
#include <berth/v1/hardware.upb.h>
#include <berth/v1/model.upb.h>
#include <berth/v1/request.upb.h>
#include <stdarg.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BERTH_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

/* Memory. Release it with free(). */

void *berth_alloc(size_t count, size_t size); /* Zeroed. */
void *berth_realloc(void *memory, size_t count, size_t size);
#define BERTH_NEW(type) ((type *)berth_alloc(1, sizeof(type)))

/* Growing bytes, followed by a NUL once there are any. All zeros is an empty buffer. */
typedef struct berth_buffer {
    char *data;
    size_t size;
    size_t capacity;
} berth_buffer;

/* Makes room for `size` more bytes, and returns where they go. */
char *berth_buffer_reserve(berth_buffer *buffer, size_t size);
void berth_buffer_add(berth_buffer *buffer, const void *data, size_t size);
void berth_buffer_add_text(berth_buffer *buffer, const char *text);
void berth_buffer_format(berth_buffer *buffer, const char *format, ...) BERTH_PRINTF(2);
void berth_buffer_vformat(berth_buffer *buffer, const char *format, va_list arguments);
void berth_buffer_drop(berth_buffer *buffer, size_t size); /* From the front. */
void berth_buffer_free(berth_buffer *buffer);
berth_bytes berth_buffer_bytes(const berth_buffer *buffer);

/* Text. A upb_StringView is borrowed, and need not end in a NUL. */

upb_StringView berth_text(const char *text);
bool berth_text_is(upb_StringView text, const char *other);
int berth_text_compare(upb_StringView a, upb_StringView b); /* By bytes, as strcmp() does. */
bool berth_text_in(upb_StringView text, const upb_StringView *list, size_t count);
/* The results of these three are in the arena, and `data` ends in a NUL. */
upb_StringView berth_text_copy(upb_Arena *arena, upb_StringView text);
upb_StringView berth_text_format(upb_Arena *arena, const char *format, ...) BERTH_PRINTF(2);
/* Puts U+FFFD for bytes that are not UTF-8, which no `string` field may hold. */
upb_StringView berth_text_mend(upb_Arena *arena, upb_StringView text);
/* The arguments for a "%.*s". */
#define BERTH_TEXT_ARGS(text) (int)(text).size, ((text).data ? (text).data : "")

/* Appends `text` to `out`, mended, up to a character that is cut off by the end of `text`.
 * Returns the bytes that it read. */
size_t berth_utf8_mend(berth_buffer *out, upb_StringView text);

/* Errors. `BERTH_FAIL(error, BAD_MODEL, "...")` fills `error` and is false. */

void berth_error_set(berth_error *error, int32_t code, const char *format, ...) BERTH_PRINTF(3);
#define BERTH_FAIL(error, code, ...) \
    (berth_error_set(error, berth_v1_ERROR_CODE_##code, __VA_ARGS__), berth_false())
static inline bool berth_false(void)
{
    return false;
}
/* Puts "context: " before the message. Returns false. */
bool berth_error_wrap(berth_error *error, const char *format, ...) BERTH_PRINTF(2);
berth_v1_Error *berth_error_to_message(const berth_error *error, upb_Arena *arena);
void berth_error_from_message(berth_error *error, const berth_v1_Error *message);

/* Messages, by their type's short name: `BERTH_DECODE(Request, bytes, arena)`. */

/* NULL if the bytes are malformed. The message keeps no pointer into them. */
#define BERTH_DECODE(type, bytes, arena) \
    berth_v1_##type##_parse((const char *)(bytes).data, (bytes).size, arena)
#define BERTH_ENCODE(type, message, arena) \
    berth_encode((const berth_v1_##type *){message}, &berth__v1__##type##_msg_init, arena)
#define BERTH_CLONE(type, message, arena)                               \
    ((berth_v1_##type *)berth_clone((const berth_v1_##type *){message}, \
                                    &berth__v1__##type##_msg_init, arena))
berth_bytes berth_encode(const void *message, const upb_MiniTable *type, upb_Arena *arena);
void *berth_clone(const void *message, const upb_MiniTable *type, upb_Arena *arena);

/* A model's files whatever its artifact's layout, in an array in the arena. */
const berth_v1_ModelFile *const *berth_model_files(const berth_v1_Model *model, size_t *count,
                                                   upb_Arena *arena);

/* Over all of its prompts. */
size_t berth_count_choices(const berth_v1_Generate *generate);

/* Answering the host. */

void berth_reply_with(berth_reply *reply, const berth_v1_Reply *message, upb_Arena *arena);
void berth_reply_error(berth_reply *reply, const berth_error *error);
void berth_emit(berth_sink *sink, const berth_v1_Event *event, upb_Arena *arena);
void berth_emit_error(berth_sink *sink, const berth_error *error);

#ifdef __cplusplus
}
#endif

#endif

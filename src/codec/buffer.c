#include <berth/codec.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *or_abort(void *memory)
{
    if (!memory) {
        fputs("berth: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *berth_alloc(size_t count, size_t size)
{
    return or_abort(calloc(count ? count : 1, size));
}

void *berth_realloc(void *memory, size_t count, size_t size)
{
    size_t total = 0;
    bool overflows = __builtin_mul_overflow(count, size, &total);
    return or_abort(overflows ? NULL : realloc(memory, total ? total : 1));
}

char *berth_buffer_reserve(berth_buffer *buffer, size_t size)
{
    size_t needed = buffer->size + size + 1;
    if (!buffer->data || needed > buffer->capacity) {
        size_t grown = (2 * buffer->capacity) + 128;
        buffer->capacity = needed > grown ? needed : grown;
        buffer->data = berth_realloc(buffer->data, buffer->capacity, 1);
    }
    return buffer->data + buffer->size;
}

void berth_buffer_add(berth_buffer *buffer, const void *data, size_t size)
{
    char *end = berth_buffer_reserve(buffer, size);
    if (size) {
        memcpy(end, data, size);
    }
    end[size] = '\0';
    buffer->size += size;
}

void berth_buffer_add_text(berth_buffer *buffer, const char *text)
{
    berth_buffer_add(buffer, text, strlen(text));
}

void berth_buffer_vformat(berth_buffer *buffer, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    char *end = berth_buffer_reserve(buffer, 0);
    size_t room = buffer->capacity - buffer->size;
    size_t size = (size_t)vsnprintf(end, room, format, arguments);
    if (size >= room) {
        vsnprintf(berth_buffer_reserve(buffer, size), size + 1, format, again);
    }
    buffer->size += size;
    va_end(again);
}

void berth_buffer_format(berth_buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    berth_buffer_vformat(buffer, format, arguments);
    va_end(arguments);
}

void berth_buffer_drop(berth_buffer *buffer, size_t size)
{
    if (size) {
        buffer->size -= size;
        memmove(buffer->data, buffer->data + size, buffer->size);
        buffer->data[buffer->size] = '\0';
    }
}

void berth_buffer_free(berth_buffer *buffer)
{
    free(buffer->data);
    *buffer = (berth_buffer){0};
}

berth_bytes berth_buffer_bytes(const berth_buffer *buffer)
{
    return (berth_bytes){buffer->data, buffer->size};
}

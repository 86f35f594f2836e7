#include "text_filter.h"

#include <string.h>

/* Where the longest tail of `text` begins that `stop` starts with. */
static size_t find_overlap(const berth_buffer *text, upb_StringView stop)
{
    size_t at = text->size < stop.size ? 0 : text->size - stop.size;
    while (at < text->size && memcmp(text->data + at, stop.data, text->size - at) != 0) {
        at++;
    }
    return at;
}

bool text_filter_push(TextFilter *filter, upb_StringView piece, berth_buffer *out)
{
    berth_buffer *held = &filter->held;
    berth_buffer *partial = &filter->partial;
    berth_buffer_add(partial, piece.data, piece.size);
    berth_buffer_drop(partial,
                      berth_utf8_mend(held, (upb_StringView){partial->data, partial->size}));

    size_t stop_at = SIZE_MAX;
    size_t certain = held->size;
    for (size_t i = 0; i < filter->stop_count; i++) {
        upb_StringView stop = filter->stops[i];
        const char *found = stop.size ? memmem(held->data, held->size, stop.data, stop.size) : NULL;
        size_t overlap = find_overlap(held, stop);
        stop_at = found && (size_t)(found - held->data) < stop_at ? (size_t)(found - held->data)
                                                                  : stop_at;
        certain = overlap < certain ? overlap : certain;
    }
    bool stopped = stop_at != SIZE_MAX;
    berth_buffer_add(out, held->data, stopped ? stop_at : certain);
    berth_buffer_drop(held, stopped ? held->size : certain);
    return stopped;
}

void text_filter_flush(TextFilter *filter, berth_buffer *out)
{
    berth_buffer_add(out, filter->held.data, filter->held.size);
    berth_buffer_drop(&filter->held, filter->held.size);
}

void text_filter_free(TextFilter *filter)
{
    berth_buffer_free(&filter->partial);
    berth_buffer_free(&filter->held);
}

/* Turns a model's pieces into text that is safe to send: whole characters only, and nothing of a
 * stop string. All zeros, with `stops` set, is a new filter. */
#pragma once

#include <berth/codec.h>

typedef struct {
    const upb_StringView *stops;
    size_t stop_count;
    berth_buffer partial; /* The first bytes of a character. */
    berth_buffer held;    /* Text that may yet be the start of a stop string. */
} TextFilter;

/* Appends what has become certain to `out`. Returns true at a stop string, which ends the text. */
bool text_filter_push(TextFilter *filter, upb_StringView piece, berth_buffer *out);

/* The text ends here: appends what was held back. Half a character is dropped. */
void text_filter_flush(TextFilter *filter, berth_buffer *out);

void text_filter_free(TextFilter *filter);

/* What a generation has sent so far, kept so that it can go on elsewhere with no gap or repeat.
 * All zeros is an empty transcript. */
#pragma once

#include <berth/codec.h>

typedef struct {
    bool has_started;
    uint64_t seed;
    uint64_t prompt_hash;
    berth_buffer tokens; /* Pairs of a choice and its token. */
} Transcript;

/* False for an event that the reader has had before: a resumed generation starts again. */
bool transcript_note(Transcript *transcript, const berth_v1_Event *event);

/* Makes the encoded request continue after what was noted, and forgets those tokens. */
void transcript_resume(Transcript *transcript, berth_buffer *request);

void transcript_free(Transcript *transcript);

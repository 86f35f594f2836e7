/* Marks tell nodes who has which prompt cached, and show nobody any text. Each is a keyed hash of a
 * prompt up to some point, of the model, and of the cache's scope. They are taken at the end of
 * each message and at ever longer intervals in between, so no tokenizer is needed. */
#pragma once

#include <berth/codec.h>

typedef struct {
    uint32_t mark;
    uint32_t offset;  /* In the prompt's text. */
    bool is_interval; /* Every label that reaches this far holds it. */
} Milestone;

typedef struct {
    const Milestone *milestones; /* In the prompt's order. */
    size_t count;
    uint64_t prompt_bytes;
    upb_StringView label; /* The marks that are worth announcing, for `Request.cache_label`. */
} Trail;

typedef struct Marker Marker;
Marker *marker_open(upb_StringView secret);
void marker_close(Marker *marker);

/* In the arena. Only a generation has milestones. */
Trail marker_trace(Marker *marker, const berth_v1_Request *request, upb_StringView digest,
                   upb_Arena *arena);

/* Marks in ascending order, each once. All zeros is an empty set. */
typedef struct {
    uint32_t *items;
    size_t count;
} MarkSet;

/* From labels that were joined end to end. */
MarkSet marks_from_labels(berth_bytes labels);
void marks_free(MarkSet *set);

/* Those of `set` that `other` lacks. */
MarkSet marks_minus(MarkSet set, MarkSet other);
MarkSet marks_plus(MarkSet set, MarkSet other);

/* How much of the trail's prompt the set holds, in bytes. */
uint64_t marks_reach(MarkSet set, const Trail *trail);

/* Finished conversations in system memory, out of the way of attention. It is bounded, and the
 * least recently used go first. All zeros is an empty shelf. */
#pragma once

#include "tokens.h"

/* What a sequence holds. */
typedef struct {
    Tokens tokens;
    berth_buffer scope;
    llama_pos oldest; /* The first position that a sliding window still has. */
} Content;

typedef struct Parcel {
    struct Parcel *next;
    Content content;
    uint8_t *state;
    size_t size;
} Parcel;

typedef struct {
    Parcel *newest;
    uint64_t bytes;
} Shelf;

/* Copies a sequence, using at most `spare_bytes` of new memory. False if there is no room. */
bool shelf_put(Shelf *shelf, struct llama_context *context, llama_seq_id sequence,
               const Content *content, uint64_t spare_bytes);

/* Into an empty sequence. False if the context has no room for it. */
bool shelf_restore(Shelf *shelf, Parcel *parcel, struct llama_context *context,
                   llama_seq_id sequence);

void shelf_drop(Shelf *shelf, Parcel *parcel);
void shelf_clear(Shelf *shelf);

bool content_is_in(const Content *content, upb_StringView scope);
/* Makes `content` the first `length` tokens of `from`. */
void content_copy(Content *content, const Content *from, size_t length);
void content_free(Content *content);

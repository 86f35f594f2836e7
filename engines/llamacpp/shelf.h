/* Finished conversations in system memory, out of the way of attention. It is bounded, and the
 * least recently used go first. All zeros is an empty shelf. */
#pragma once

#include "tokens.h"

/* What a sequence holds. */
typedef struct {
    Tokens tokens;
    berth_buffer scope;
    berth_buffer label; /* Of the request that last had it. */
    llama_pos oldest;   /* The first position that a sliding window still has. */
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
    uint8_t *spare; /* Memory for the next parcel, of which `spare_bytes` are touched. */
    size_t spare_bytes;
} Shelf;

uint64_t shelf_most_bytes(void);

/* New memory costs many times as much as the copy into it. This gets some of it ready for a parcel
 * of `size`, in about a millisecond, and returns whether there is more to do. */
bool shelf_prepare(Shelf *shelf, size_t size);

/* Copies a sequence, using at most `room` bytes of new memory. False if that is too little. */
bool shelf_put(Shelf *shelf, struct llama_context *context, llama_seq_id sequence,
               const Content *content, uint64_t room);

/* Into an empty sequence. False if the context has no room for it. */
bool shelf_restore(Shelf *shelf, Parcel *parcel, struct llama_context *context,
                   llama_seq_id sequence);

void shelf_drop(Shelf *shelf, Parcel *parcel);
void shelf_clear(Shelf *shelf);

bool content_is_in(const Content *content, upb_StringView scope);
/* Makes `content` the first `length` tokens of `from`. */
void content_copy(Content *content, const Content *from, size_t length);
void content_free(Content *content);

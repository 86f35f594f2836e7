/* Finished conversations in system memory, out of the way of attention. It is bounded, and the
 * least recently used go first. In idle time and at the unload they move on into the archive,
 * where the next load finds them. All zeros is an empty shelf. */
#pragma once

#include "archive.h"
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
    uint8_t *state; /* NULL once the archive has it. */
    size_t size;
    uint64_t used_at;
    Record *record; /* NULL until its move begins. */
    size_t moved;
} Parcel;

typedef struct {
    Parcel *newest;
    uint64_t bytes;
    uint8_t *spare; /* Memory for the next parcel, of which `spare_bytes` are touched. */
    size_t spare_bytes;
    Archive archive;
    uint32_t most_tokens;
    uint64_t leaving_at; /* These three: from shelf_begin_leaving() on. */
    uint64_t last_left_at;
    uint64_t left; /* Bytes. */
} Shelf;

uint64_t shelf_most_bytes(void);

/* Takes up what an earlier load left at `where`, which may be NULL. */
void shelf_open(Shelf *shelf, const Setup *setup, const berth_v1_SavedCache *where);
/* What the archive has stays there. */
void shelf_close(Shelf *shelf);

/* Takes up the archive if another load has let go of it since, and returns whether it did. */
bool shelf_inherit(Shelf *shelf);
/* Moves a little into the archive, in about a millisecond. False if there is no more to do. */
bool shelf_archive_some(Shelf *shelf);

/* From now on shelf_put() copies straight into the archive, and takes the newest first. */
void shelf_begin_leaving(Shelf *shelf);
/* Whether there is an archive, and the next model can be kept waiting a little longer. */
bool shelf_may_linger(const Shelf *shelf);

/* New memory costs many times as much as the copy into it. This gets some of it ready for a parcel
 * of `size`, in about a millisecond, and returns whether there is more to do. */
bool shelf_prepare(Shelf *shelf, size_t size);

/* Copies a sequence, using at most `room` bytes of new memory. False if that is too little. */
bool shelf_put(Shelf *shelf, struct llama_context *context, llama_seq_id sequence,
               const Content *content, uint64_t room);

/* Into an empty sequence. False if the context has no room for it, or if it is damaged, which
 * drops it. */
bool shelf_restore(Shelf *shelf, Parcel *parcel, struct llama_context *context,
                   llama_seq_id sequence);

void shelf_drop(Shelf *shelf, Parcel *parcel);
/* Gives back all its memory. What is on disk stays. */
void shelf_clear(Shelf *shelf);
uint64_t shelf_memory(const Shelf *shelf);

bool content_is_in(const Content *content, upb_StringView scope);
/* Makes `content` the first `length` tokens of `from`. */
void content_copy(Content *content, const Content *from, size_t length);
void content_free(Content *content);

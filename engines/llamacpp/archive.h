/* The file in which a shelf outlasts its model: see berth.v1.SavedCache. It is sparse, with an
 * index at its start. A record enters the index only once it is whole, so a crash loses no more
 * than the one under way. All zeros is an archive with no file. */
#pragma once

#include "setup.h"

enum { MOST_RECORDS = 256, RECORD_NOTES = 3 };

/* As it lies in the index. At `offset` is the state, and then the notes. */
typedef struct {
    uint64_t offset; /* 0: this place in the index is free. */
    uint64_t size;   /* Of the state. */
    uint64_t note_sizes[RECORD_NOTES];
    int64_t oldest;
    uint64_t used_at;
    uint64_t state_sum;
    uint64_t sum; /* Of the engine's build, the fields above and the notes. */
} Record;

typedef struct {
    bool is_open;
    bool is_ours; /* An earlier load of the model may still have it. */
    bool on_disk;
    int file;
    uint64_t most_bytes;
    uint64_t build;
    Record records[MOST_RECORDS];
} Archive;

void archive_open(Archive *archive, const Setup *setup, const berth_v1_SavedCache *where);
void archive_close(Archive *archive);

/* True once, when the file becomes this load's. Offer each record to archive_read_notes(), then
 * call archive_sweep(). */
bool archive_take_over(Archive *archive);
/* False, and the record is free, if it is damaged or another build's. */
bool archive_read_notes(Archive *archive, Record *record, berth_buffer *const notes[RECORD_NOTES]);
/* Gives back the space that no record has. */
void archive_sweep(Archive *archive);

/* Space for a record with the sizes of `wanted`; NULL if that would pass the bound. */
Record *archive_reserve(Archive *archive, const Record *wanted);
/* Writes a little of the state from `*done` on, and moves that. With `is_in_place`, `state` is the
 * record's own mapping. */
bool archive_write_some(Archive *archive, Record *record, const uint8_t *state, bool is_in_place,
                        size_t *done);
bool archive_commit(Archive *archive, Record *record, berth_buffer *const notes[RECORD_NOTES]);
void archive_erase(Archive *archive, Record *record);

/* The state, for munmap(); NULL on failure. */
uint8_t *archive_map(const Archive *archive, const Record *record, bool to_write);
bool archive_is_intact(const Archive *archive, const Record *record, const uint8_t *state);

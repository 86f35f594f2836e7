#include "archive.h"

#include <fcntl.h>
#include <stddef.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

/* Raise it when the layout changes. */
enum { FORMAT_VERSION = 1 };
/* Records start at a multiple of any page size. The index lies before the first. */
enum { ALIGNMENT = 64 << 10, STEP = 256 << 10 };

static uint64_t mix(uint64_t sum, uint64_t word)
{
    sum = (sum ^ word) * 0x9e3779b97f4a7c15;
    return sum ^ (sum >> 29);
}

/* Against damage, not forgery. Four lanes keep up with the memory. */
static uint64_t add_to_sum(uint64_t sum, const void *data, size_t size)
{
    uint64_t lanes[4] = {sum, size, 1, 2};
    for (size_t at = 0; at < size; at += sizeof lanes) {
        uint64_t words[4] = {0};
        if (size - at >= sizeof words) {
            memcpy(words, (const char *)data + at, sizeof words);
        } else {
            memcpy(words, (const char *)data + at, size - at);
        }
        for (size_t i = 0; i < 4; i++) {
            lanes[i] = mix(lanes[i], words[i]);
        }
    }
    return mix(mix(mix(mix(0, lanes[0]), lanes[1]), lanes[2]), lanes[3]);
}

void archive_open(Archive *archive, const Setup *setup, const berth_v1_SavedCache *where)
{
    if (!where) {
        return;
    }
    berth_buffer text = {0};
    berth_buffer_format(&text, "%.*s", BERTH_TEXT_ARGS(berth_v1_SavedCache_path(where)));
    archive->file = open(text.data, O_RDWR | O_CLOEXEC);
    archive->is_open = archive->file >= 0;
    archive->on_disk = berth_v1_SavedCache_on_disk(where);
    archive->most_bytes = berth_v1_SavedCache_most_bytes(where);
    text.size = 0;
    /* Without flash attention, llama.cpp lays the values out the other way. */
    berth_buffer_format(&text, "%d %s %s %s %d %d %d", FORMAT_VERSION, ENGINE_VERSION,
                        llama_version(), ggml_commit(), setup->context.type_k,
                        setup->context.type_v,
                        setup->context.flash_attn_type == LLAMA_FLASH_ATTN_TYPE_DISABLED);
    archive->build = add_to_sum(0, text.data, text.size);
    berth_buffer_free(&text);
}

void archive_close(Archive *archive)
{
    if (archive->is_open) {
        close(archive->file);
    }
}

static bool read_at(const Archive *archive, void *data, size_t size, uint64_t offset)
{
    return pread(archive->file, data, size, (off_t)offset) == (ssize_t)size;
}

static bool write_at(const Archive *archive, const void *data, size_t size, uint64_t offset)
{
    return !size || pwrite(archive->file, data, size, (off_t)offset) == (ssize_t)size;
}

static bool write_index(const Archive *archive, const Record *record)
{
    return write_at(archive, record, sizeof *record,
                    (uint64_t)(record - archive->records) * sizeof *record);
}

static void give_back(const Archive *archive, uint64_t offset, uint64_t size)
{
#ifdef FALLOC_FL_PUNCH_HOLE
    fallocate(archive->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
              (off_t)size);
#endif
}

static uint64_t extent_of(const Record *record)
{
    uint64_t size = record->size;
    for (size_t i = 0; i < RECORD_NOTES; i++) {
        size += record->note_sizes[i];
    }
    return roundup(size, ALIGNMENT);
}

static uint64_t sum_of(const Archive *archive, const Record *record,
                       berth_buffer *const notes[RECORD_NOTES])
{
    uint64_t sum = add_to_sum(archive->build, record, offsetof(Record, sum));
    for (size_t i = 0; i < RECORD_NOTES; i++) {
        sum = add_to_sum(sum, notes[i]->data, notes[i]->size);
    }
    return sum;
}

bool archive_take_over(Archive *archive)
{
    if (!archive->is_open || archive->is_ours || flock(archive->file, LOCK_EX | LOCK_NB) != 0) {
        return false;
    }
    archive->is_ours = true;
    read_at(archive, archive->records, sizeof archive->records, 0); /* A new file has none. */
    return true;
}

bool archive_read_notes(Archive *archive, Record *record, berth_buffer *const notes[RECORD_NOTES])
{
    struct stat status;
    uint64_t end = record->offset && fstat(archive->file, &status) == 0 ? status.st_size : 0;
    bool ok = record->offset < end && record->size <= end - record->offset;
    uint64_t at = record->offset + record->size;
    for (size_t i = 0; i < RECORD_NOTES && ok; i++) {
        uint64_t size = record->note_sizes[i];
        ok = size <= end - at && read_at(archive, berth_buffer_reserve(notes[i], size), size, at);
        notes[i]->size = ok ? size : 0;
        at += size;
    }
    if (!ok || record->sum != sum_of(archive, record, notes)) {
        *record = (Record){0};
    }
    return record->offset != 0;
}

/* The first record at or after `offset`; NULL if there is none. */
static const Record *next_record(const Archive *archive, uint64_t offset)
{
    const Record *next = NULL;
    for (const Record *record = archive->records; record < archive->records + MOST_RECORDS;
         record++) {
        if (record->offset >= offset && (!next || record->offset < next->offset)) {
            next = record;
        }
    }
    return next;
}

void archive_sweep(Archive *archive)
{
    uint64_t at = ALIGNMENT;
    for (const Record *next; (next = next_record(archive, at));
         at = next->offset + extent_of(next)) {
        give_back(archive, at, next->offset - at);
    }
    bool is_empty = at == ALIGNMENT;
    if (ftruncate(archive->file, is_empty ? 0 : (off_t)at) != 0 ||
        (!is_empty && !write_at(archive, archive->records, sizeof archive->records, 0))) {
        archive->most_bytes = 0;
    }
}

Record *archive_reserve(Archive *archive, const Record *wanted)
{
    Record *place = NULL;
    uint64_t extent = extent_of(wanted);
    uint64_t total = ALIGNMENT + extent;
    for (Record *record = archive->records; record < archive->records + MOST_RECORDS; record++) {
        total += extent_of(record);
        place = place || record->offset ? place : record;
    }
    if (!archive->is_ours || !place || total > archive->most_bytes) {
        return NULL;
    }
    uint64_t at = ALIGNMENT;
    for (const Record *next; (next = next_record(archive, at)) && next->offset - at < extent;) {
        at = next->offset + extent_of(next);
    }
    *place = *wanted;
    place->offset = at;
    return place;
}

bool archive_write_some(Archive *archive, Record *record, const uint8_t *state, bool is_in_place,
                        size_t *done)
{
    size_t at = *done;
    size_t size = MIN(STEP, record->size - at);
    *done += size;
    if (archive->on_disk) {
        record->state_sum = add_to_sum(record->state_sum, state + at, size);
    }
    return is_in_place || write_at(archive, state + at, size, record->offset + at);
}

bool archive_is_intact(const Archive *archive, const Record *record, const uint8_t *state)
{
    uint64_t sum = 0;
    for (size_t at = 0; at < record->size && archive->on_disk; at += STEP) {
        sum = add_to_sum(sum, state + at, MIN(STEP, record->size - at));
    }
    return sum == record->state_sum;
}

bool archive_commit(Archive *archive, Record *record, berth_buffer *const notes[RECORD_NOTES])
{
    uint64_t at = record->offset + record->size;
    for (size_t i = 0; i < RECORD_NOTES; i++) {
        if (!write_at(archive, notes[i]->data, notes[i]->size, at)) {
            return false;
        }
        at += notes[i]->size;
    }
    record->sum = sum_of(archive, record, notes);
    return write_index(archive, record);
}

void archive_erase(Archive *archive, Record *record)
{
    Record erased = *record;
    *record = (Record){0};
    write_index(archive, record);
    give_back(archive, erased.offset, extent_of(&erased));
}

uint8_t *archive_map(const Archive *archive, const Record *record, bool to_write)
{
#ifdef __linux__
    /* A full disk must fail here, and not as a signal in the middle of the copy. */
    if (to_write && fallocate(archive->file, 0, (off_t)record->offset, (off_t)record->size) != 0) {
        return NULL;
    }
    int flags = MAP_SHARED | MAP_POPULATE;
#else
    if (to_write) {
        return NULL;
    }
    int flags = MAP_SHARED;
#endif
    void *state = mmap(NULL, record->size, PROT_READ | (to_write ? PROT_WRITE : 0), flags,
                       archive->file, (off_t)record->offset);
    return state == MAP_FAILED ? NULL : state;
}

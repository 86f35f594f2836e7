#include "shelf.h"

#include "backend.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

/* Each request compares itself with every parcel. */
enum { MOST_PARCELS = MOST_RECORDS, SHARE_OF_MEMORY = 8 };
enum { MOST_SPARE = 256 << 20, SPARE_STEP = 256 << 10 };
/* An unload starts no copy after this. */
enum { LINGER_NANOS = 500 * 1000 * 1000 };

/* What the archive keeps beside a state. */
#define NOTES(content) \
    ((berth_buffer *const[RECORD_NOTES]){&(content)->tokens, &(content)->scope, &(content)->label})

bool content_is_in(const Content *content, upb_StringView scope)
{
    return upb_StringView_IsEqual(scope,
                                  (upb_StringView){content->scope.data, content->scope.size});
}

void content_copy(Content *content, const Content *from, size_t length)
{
    content->tokens.size = content->scope.size = content->label.size = 0;
    tokens_add(&content->tokens, tokens_data(&from->tokens), length);
    berth_buffer_add(&content->scope, from->scope.data, from->scope.size);
    berth_buffer_add(&content->label, from->label.data, from->label.size);
    content->oldest = from->oldest;
}

void content_free(Content *content)
{
    berth_buffer_free(&content->tokens);
    berth_buffer_free(&content->scope);
    berth_buffer_free(&content->label);
}

/* By the calendar, since it orders parcels over restarts. */
static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return ((uint64_t)time.tv_sec * 1000000000) + (uint64_t)time.tv_nsec;
}

static void link_parcel(Shelf *shelf, Parcel *parcel)
{
    Parcel **link = &shelf->newest;
    while (*link && (*link)->used_at > parcel->used_at) {
        link = &(*link)->next;
    }
    parcel->next = *link;
    *link = parcel;
    shelf->bytes += parcel->size;
}

static void unlink_parcel(Shelf *shelf, const Parcel *parcel)
{
    Parcel **link = &shelf->newest;
    while (*link && *link != parcel) {
        link = &(*link)->next;
    }
    *link = parcel->next;
    shelf->bytes -= parcel->size;
}

/* Mapped, so that dropping it really gives the memory back. */
static uint8_t *map_memory(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (memory == MAP_FAILED) {
        return NULL;
    }
#ifdef MADV_HUGEPAGE
    madvise(memory, size, MADV_HUGEPAGE);
#endif
    return memory;
}

static void drop_spare(Shelf *shelf)
{
    if (shelf->spare) {
        munmap(shelf->spare, MOST_SPARE);
    }
    shelf->spare = NULL;
    shelf->spare_bytes = 0;
}

/* A busy model has no idle time to touch new pages in, so it copies into a former parcel's. */
static void release_state(Shelf *shelf, Parcel *parcel)
{
    uint8_t *state = parcel->state;
    parcel->state = NULL;
#ifdef MREMAP_MAYMOVE
    if (state && !shelf->leaving_at && parcel->size > shelf->spare_bytes &&
        parcel->size <= MOST_SPARE) {
        void *spare = mremap(state, parcel->size, MOST_SPARE, MREMAP_MAYMOVE);
        if (spare != MAP_FAILED) {
            drop_spare(shelf);
            shelf->spare = spare;
            shelf->spare_bytes = parcel->size / SPARE_STEP * SPARE_STEP;
            return;
        }
    }
#endif
    if (state) {
        munmap(state, parcel->size);
    }
}

static void forget(Shelf *shelf, Parcel *parcel)
{
    unlink_parcel(shelf, parcel);
    release_state(shelf, parcel);
    content_free(&parcel->content);
    free(parcel);
}

void shelf_drop(Shelf *shelf, Parcel *parcel)
{
    if (parcel->record) {
        archive_erase(&shelf->archive, parcel->record);
    }
    forget(shelf, parcel);
}

static void keep_within(Shelf *shelf, uint64_t bytes, size_t count)
{
    uint64_t kept = 0;
    size_t seen = 0;
    for (Parcel *parcel = shelf->newest, *next; parcel; parcel = next) {
        next = parcel->next;
        kept += parcel->size;
        if (++seen > count || kept > bytes) {
            shelf_drop(shelf, parcel);
        }
    }
}

static bool takes_memory(const Shelf *shelf, const Parcel *parcel)
{
    return parcel->state || !shelf->archive.on_disk;
}

void shelf_clear(Shelf *shelf)
{
    for (Parcel *parcel = shelf->newest, *next; parcel; parcel = next) {
        next = parcel->next;
        if (takes_memory(shelf, parcel)) {
            shelf_drop(shelf, parcel);
        }
    }
    drop_spare(shelf);
}

uint64_t shelf_memory(const Shelf *shelf)
{
    uint64_t bytes = shelf->spare_bytes;
    for (const Parcel *parcel = shelf->newest; parcel; parcel = parcel->next) {
        bytes += takes_memory(shelf, parcel) ? parcel->size : 0;
    }
    return bytes;
}

bool shelf_inherit(Shelf *shelf)
{
    Archive *archive = &shelf->archive;
    if (!archive_take_over(archive)) {
        return false;
    }
    for (Record *record = archive->records; record < archive->records + MOST_RECORDS; record++) {
        Parcel *parcel = BERTH_NEW(Parcel);
        *parcel = (Parcel){.content.oldest = (llama_pos)record->oldest,
                           .size = record->size,
                           .used_at = MIN(record->used_at, now()),
                           .record = record};
        link_parcel(shelf, parcel);
        if (!archive_read_notes(archive, record, NOTES(&parcel->content))) {
            forget(shelf, parcel);
        } else if (tokens_count(&parcel->content.tokens) > shelf->most_tokens) {
            shelf_drop(shelf, parcel);
        }
    }
    archive_sweep(archive);
    return true;
}

void shelf_open(Shelf *shelf, const Setup *setup, const berth_v1_SavedCache *where)
{
    shelf->most_tokens = setup->context.n_ctx;
    archive_open(&shelf->archive, setup, where);
    shelf_inherit(shelf);
}

void shelf_close(Shelf *shelf)
{
    for (Parcel *parcel = shelf->newest, *next; parcel; parcel = next) {
        next = parcel->next;
        if (parcel->state) {
            shelf_drop(shelf, parcel);
        } else {
            forget(shelf, parcel);
        }
    }
    drop_spare(shelf);
    if (shelf->archive.is_ours) {
        archive_sweep(&shelf->archive);
    }
    archive_close(&shelf->archive);
}

/* Older parcels give way only at the unload. Until then the rest can stay where they are. */
static bool reserve(Shelf *shelf, Parcel *parcel)
{
    Record wanted = {
        .size = parcel->size, .oldest = parcel->content.oldest, .used_at = parcel->used_at};
    for (size_t i = 0; i < RECORD_NOTES; i++) {
        wanted.note_sizes[i] = NOTES(&parcel->content)[i]->size;
    }
    while (!(parcel->record = archive_reserve(&shelf->archive, &wanted))) {
        Parcel *oldest = NULL;
        for (Parcel *other = shelf->newest; other; other = other->next) {
            oldest = other->record && other->used_at <= parcel->used_at ? other : oldest;
        }
        if (!oldest || !shelf->leaving_at || parcel->size > shelf->archive.most_bytes) {
            return false;
        }
        shelf_drop(shelf, oldest);
    }
    return true;
}

/* After a failed write, as on a full disk, this load tries no more. */
static bool move_some(Shelf *shelf, Parcel *parcel, bool is_in_place)
{
    Archive *archive = &shelf->archive;
    if (!archive_write_some(archive, parcel->record, parcel->state, is_in_place, &parcel->moved) ||
        (parcel->moved == parcel->size &&
         !archive_commit(archive, parcel->record, NOTES(&parcel->content)))) {
        archive_erase(archive, parcel->record);
        archive->most_bytes = 0;
        parcel->record = NULL;
        return false;
    }
    if (parcel->moved == parcel->size) {
        release_state(shelf, parcel);
    }
    return true;
}

bool shelf_archive_some(Shelf *shelf)
{
    for (Parcel *parcel = shelf->newest; parcel && shelf->archive.is_ours; parcel = parcel->next) {
        if (parcel->state && (parcel->record || reserve(shelf, parcel))) {
            return move_some(shelf, parcel, false);
        }
    }
    return false;
}

void shelf_begin_leaving(Shelf *shelf)
{
    shelf_inherit(shelf);
    drop_spare(shelf); /* The archive is likely to get these very pages. */
    shelf->leaving_at = shelf->last_left_at = now();
}

bool shelf_may_linger(const Shelf *shelf)
{
    return shelf->archive.is_ours && now() - shelf->leaving_at < LINGER_NANOS;
}

uint64_t shelf_most_bytes(void)
{
    return backend_memory().total / SHARE_OF_MEMORY;
}

bool shelf_prepare(Shelf *shelf, size_t size)
{
    if (size > MOST_SPARE || shelf->spare_bytes >= size) {
        return false;
    }
    shelf->spare = shelf->spare ? shelf->spare : map_memory(MOST_SPARE);
    if (shelf->spare) {
        memset(shelf->spare + shelf->spare_bytes, 0, SPARE_STEP);
        shelf->spare_bytes += SPARE_STEP;
    }
    return shelf->spare != NULL;
}

static uint8_t *take_memory(Shelf *shelf, size_t size)
{
    uint8_t *memory = shelf->spare;
    if (!memory || size > MOST_SPARE || 2 * size < shelf->spare_bytes) {
        return map_memory(size);
    }
    size_t kept = roundup(size, (size_t)getpagesize());
    munmap(memory + kept, MOST_SPARE - kept);
    shelf->spare = NULL;
    shelf->spare_bytes = 0;
    return memory;
}

static bool fill(Shelf *shelf, Parcel *parcel, struct llama_context *context, llama_seq_id sequence)
{
    if (shelf->leaving_at && !reserve(shelf, parcel)) {
        return false;
    }
    uint8_t *in_place = parcel->record ? archive_map(&shelf->archive, parcel->record, true) : NULL;
    parcel->state = in_place ? in_place : take_memory(shelf, parcel->size);
    bool ok = parcel->state && llama_state_seq_get_data(context, parcel->state, parcel->size,
                                                        sequence) == parcel->size;
    while (ok && parcel->record && parcel->state) {
        ok = move_some(shelf, parcel, in_place != NULL);
    }
    return ok;
}

bool shelf_put(Shelf *shelf, struct llama_context *context, llama_seq_id sequence,
               const Content *content, uint64_t room)
{
    size_t size = llama_state_seq_get_size(context, sequence);
    uint64_t most = MIN(shelf_most_bytes(), shelf->bytes + room);
    if (size + shelf->left > most) {
        return false;
    }
    keep_within(shelf, most - size, MOST_PARCELS - 1);
    Parcel *parcel = BERTH_NEW(Parcel);
    /* Each that is put on leaving is older than the one before. */
    *parcel = (Parcel){.size = size, .used_at = shelf->leaving_at ? shelf->last_left_at-- : now()};
    content_copy(&parcel->content, content, tokens_count(&content->tokens));
    /* llama.cpp saves only what lies within a sliding window. */
    llama_pos window = llama_model_n_swa(llama_get_model(context));
    if (window) {
        parcel->content.oldest =
            MAX(content->oldest, (llama_pos)tokens_count(&content->tokens) - window);
    }
    link_parcel(shelf, parcel);
    if (!fill(shelf, parcel, context, sequence)) {
        shelf_drop(shelf, parcel);
        return false;
    }
    shelf->left += shelf->leaving_at ? size : 0;
    return true;
}

bool shelf_restore(Shelf *shelf, Parcel *parcel, struct llama_context *context,
                   llama_seq_id sequence)
{
    unlink_parcel(shelf, parcel);
    parcel->used_at = now();
    link_parcel(shelf, parcel);
    size_t size = parcel->size;
    uint8_t *mapped = parcel->state ? NULL : archive_map(&shelf->archive, parcel->record, false);
    bool is_intact =
        parcel->state || (mapped && archive_is_intact(&shelf->archive, parcel->record, mapped));
    bool ok = is_intact &&
              llama_state_seq_set_data(context, mapped ? mapped : parcel->state, size, sequence);
    if (mapped) {
        munmap(mapped, size);
    }
    if (!is_intact) {
        shelf_drop(shelf, parcel);
    }
    return ok;
}

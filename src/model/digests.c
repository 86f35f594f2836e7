/* One file is hashed at a time. Its Job belongs to the hashing thread from the thread's start
 * until it is joined; the loop's thread touches only `is_stopped` meanwhile. */
#include "model/digests.h"

#include "base/deferred.h"
#include "base/log.h"
#include "base/mailbox.h"
#include "model/hash_book.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

enum {
    FIRST_RETRY_MS = 1000,
    LAST_RETRY_MS = 64000,
    /* A change within one tick of the file system's clock leaves the times as they were, so a file
     * is read only once that tick is over. Some file systems count in steps of two seconds. */
    FINE_TICK_MS = 25,
    COARSE_TICK_MS = 2000,
};

typedef struct {
    HashLine line; /* `content` is empty until it is known. */
    char *path;    /* Set while the file waits to be hashed. */
    uint64_t due_ms;
    uint64_t retry_ms;
} Record;

typedef struct {
    Digests *digests; /* NULL once that has closed. */
    Record *record;
    const char *path;
    const char *book;
    Mailbox *mailbox;
    uv_thread_t thread;
    atomic_bool is_stopped;
    HashLine line;
    berth_error error;
} Job;

struct Digests {
    uv_loop_t *loop;
    void (*on_hashed)(void *owner);
    void *owner;
    upb_Arena *arena;
    const char *book;
    Mailbox *mailbox;
    Deferred *starter;
    List records;
    List waiting; /* The records that have a path. */
    Job *job;
};

typedef struct {
    char hash[SHA256_DIGITS + 1]; /* Empty unless a plain file is there. */
    uint64_t size;
    uint64_t unsettled_ms;
} FileState;

static void copy_hash(char *to, const char *hash)
{
    snprintf(to, SHA256_DIGITS + 1, "%s", hash);
}

/* The inode and the time of its change give away a file that was swapped or given its old date. */
static FileState file_state(const char *path)
{
    FileState state = {0};
    uv_fs_t request;
    const uv_stat_t *found = &request.statbuf;
    if (uv_fs_stat(NULL, &request, path, NULL) == 0 && S_ISREG(found->st_mode)) {
        upb_Arena *arena = upb_Arena_New();
        upb_StringView text =
            berth_text_format(arena, "%" PRIu64 " %" PRIu64 " %ld.%ld %ld.%ld", found->st_size,
                              found->st_ino, found->st_mtim.tv_sec, found->st_mtim.tv_nsec,
                              found->st_ctim.tv_sec, found->st_ctim.tv_nsec);
        copy_hash(state.hash, checksum_text(text.data, arena));
        upb_Arena_Free(arena);
        state.size = found->st_size;

        uv_timeval64_t now;
        uv_gettimeofday(&now);
        int64_t age_ms = ((now.tv_sec - found->st_ctim.tv_sec) * 1000) + (now.tv_usec / 1000) -
                         (found->st_ctim.tv_nsec / 1000000);
        int64_t tick_ms = found->st_ctim.tv_nsec ? FINE_TICK_MS : COARSE_TICK_MS;
        state.unsettled_ms = llabs(age_ms) < tick_ms ? (uint64_t)(tick_ms - age_ms) : 0;
    }
    uv_fs_req_cleanup(&request);
    return state;
}

static bool is_worth_reading(void *context, uint64_t done)
{
    Job *job = context;
    return !job->is_stopped && strcmp(file_state(job->path).hash, job->line.state) == 0;
}

static void stop_waiting(Digests *digests, Record *record)
{
    list_remove(&digests->waiting, record);
    free(record->path);
    record->path = NULL;
}

static void retry_later(Digests *digests, Record *record)
{
    record->retry_ms = MIN(MAX(2 * record->retry_ms, FIRST_RETRY_MS), LAST_RETRY_MS);
    record->due_ms = uv_now(digests->loop) + record->retry_ms;
}

static void finish_job(void *argument)
{
    Job *job = argument;
    Digests *digests = job->digests;
    if (digests) {
        uv_thread_join(&job->thread);
        digests->job = NULL;
        deferred_ask(digests->starter);
        Record *record = job->record;
        if (*job->line.content) {
            stop_waiting(digests, record);
            *record = (Record){.line = job->line};
            digests->on_hashed(digests->owner);
        } else {
            bool is_news = job->error.code == berth_v1_ERROR_CODE_IO && !record->retry_ms;
            log_line(is_news ? BERTH_LOG_WARNING : BERTH_LOG_DEBUG, "no digest yet: %s",
                     job->error.message);
            retry_later(digests, record);
        }
    }
    free(job);
}

static void run_job(void *argument)
{
    Job *job = argument;
    uv_thread_setpriority(uv_thread_self(), UV_THREAD_PRIORITY_LOWEST);
    upb_Arena *arena = upb_Arena_New();
    Checksum *checksum = checksum_start(CHECKSUM_SHA256, 0);
    bool ok = checksum_add_while(checksum, job->path, is_worth_reading, job, &job->error);
    const char *hash = checksum_finish(checksum, arena);
    if (ok) {
        copy_hash(job->line.content, hash);
        if (!hash_book_add(job->book, &job->line, &job->error)) {
            log_debug("%s", job->error.message);
        }
    }
    upb_Arena_Free(arena);
    mailbox_post(job->mailbox, finish_job, job);
}

static void try_job(Digests *digests, Record *record)
{
    FileState state = file_state(record->path);
    if (!*state.hash) {
        stop_waiting(digests, record);
        return;
    }
    if (state.unsettled_ms) {
        record->due_ms = uv_now(digests->loop) + state.unsettled_ms;
        return;
    }
    Job *job = BERTH_NEW(Job);
    job->digests = digests;
    job->record = record;
    job->path = record->path;
    job->book = digests->book;
    job->mailbox = digests->mailbox;
    copy_hash(job->line.place, record->line.place);
    copy_hash(job->line.state, state.hash);
    if (uv_thread_create(&job->thread, run_job, job) == 0) {
        digests->job = job;
    } else {
        free(job);
        retry_later(digests, record);
    }
}

static void start_next(void *owner)
{
    Digests *digests = owner;
    while (!digests->job && digests->waiting.count) {
        Record *next = digests->waiting.items[0];
        for (size_t i = 1; i < digests->waiting.count; i++) {
            Record *record = digests->waiting.items[i];
            next = record->due_ms < next->due_ms ? record : next;
        }
        uint64_t now = uv_now(digests->loop);
        if (next->due_ms > now) {
            deferred_ask_in(digests->starter, next->due_ms - now);
            return;
        }
        try_job(digests, next);
    }
}

static Record *add_record(Digests *digests, const HashLine *line)
{
    Record *record = upb_Arena_Malloc(digests->arena, sizeof *record);
    *record = (Record){.line = *line};
    list_add(&digests->records, record);
    return record;
}

Digests *digests_open(uv_loop_t *loop, void (*on_hashed)(void *owner), void *owner)
{
    Digests *digests = BERTH_NEW(Digests);
    *digests = (Digests){
        .loop = loop,
        .on_hashed = on_hashed,
        .owner = owner,
        .arena = upb_Arena_New(),
        .mailbox = mailbox_open(loop),
        .starter = deferred_open(loop, start_next, digests),
    };
    digests->book = hash_book_path(digests->arena);
    upb_Arena *arena = upb_Arena_New();
    List lines = {0};
    hash_book_read(digests->book, arena, &lines);
    for (size_t i = 0; i < lines.count; i++) {
        add_record(digests, lines.items[i]);
    }
    list_free(&lines);
    upb_Arena_Free(arena);
    return digests;
}

void digests_close(Digests *digests)
{
    if (!digests) {
        return;
    }
    if (digests->job) {
        digests->job->is_stopped = true;
        uv_thread_join(&digests->job->thread);
        digests->job->digests = NULL; /* Its mail is still delivered, and frees it. */
    }
    while (digests->waiting.count) {
        stop_waiting(digests, digests->waiting.items[0]);
    }
    mailbox_close(digests->mailbox);
    deferred_close(digests->starter);
    list_free(&digests->waiting);
    list_free(&digests->records);
    upb_Arena_Free(digests->arena);
    free(digests);
}

static Record *record_of(Digests *digests, const char *path, upb_Arena *arena)
{
    HashLine line = {0};
    copy_hash(line.place, checksum_text(path, arena));
    for (size_t i = digests->records.count; i-- > 0;) {
        Record *record = digests->records.items[i];
        if (strcmp(record->line.place, line.place) == 0) {
            return record;
        }
    }
    return add_record(digests, &line);
}

/* NULL if it is not known yet. */
static const char *hash_of(Digests *digests, const berth_v1_ModelFile *file, upb_Arena *arena)
{
    const char *path = berth_text_copy(arena, berth_v1_ModelFile_path(file)).data;
    FileState state = file_state(path);
    if (!*state.hash) {
        return NULL;
    }
    Record *record = record_of(digests, path, arena);
    if (strcmp(record->line.state, state.hash) == 0) {
        /* The model may have been read before the file last changed. */
        return state.size == berth_v1_ModelFile_size_bytes(file) ? record->line.content : NULL;
    }
    if (!record->path) {
        record->path = strdup(path);
        list_add(&digests->waiting, record);
        deferred_ask(digests->starter);
    }
    return NULL;
}

bool digests_complete(Digests *digests, berth_v1_Model *model, upb_Arena *arena)
{
    if (berth_v1_Model_digest(model).size) {
        return true;
    }
    size_t count = 0;
    const berth_v1_ModelFile *const *files = berth_model_files(model, &count, arena);
    if (!count || berth_v1_Model_has_problem(model)) {
        return false;
    }
    const char **hashes = (const char **)upb_Arena_Malloc(arena, count * sizeof *hashes);
    bool is_known = true;
    for (size_t i = 0; i < count; i++) {
        hashes[i] = hash_of(digests, files[i], arena);
        is_known &= hashes[i] != NULL;
    }
    if (!is_known) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        berth_v1_ModelFile_set_sha256((berth_v1_ModelFile *)files[i],
                                      berth_text_copy(arena, berth_text(hashes[i])));
    }
    berth_v1_Model_set_digest(model, checksum_model(model, arena));
    return true;
}

#include "node/lockers.h"

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "model/checksum.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SHARE_OF_MEMORY = 8, BLOCK_BYTES = 512 };

/* On disk, a locker is a folder with these two files, named by the hash of its tag. */
static const char TAG_FILE[] = "tag";
static const char CACHE_FILE[] = "cache";

struct Locker {
    upb_Arena *arena;
    /* What it is good for. A line of names, then a stamp for each file that shapes the cache. */
    const char *tag;
    const char *path;
    const char *folder; /* NULL in memory. */
    int memory;         /* -1 on disk. */
    size_t users;
};

static void add_stamp(berth_buffer *tag, const char *path)
{
    FileStatus status = file_status(path);
    berth_buffer_format(tag, "%" PRIu64 ":%" PRId64 " %s\n", status.size,
                        status.modified_unix_nanos, path);
}

/* It leaves out the digest, which a file that is used in place gets only later. */
static const char *make_tag(const Engine *engine, const berth_v1_ModelSpec *spec, upb_Arena *arena)
{
    const berth_v1_Model *model = berth_v1_ModelSpec_model(spec);
    const berth_v1_LoadOptions *options = berth_v1_ModelSpec_options(spec);
    berth_buffer tag = {0};
    berth_buffer_format(&tag, "%.*s %.*s %.*s\n", BERTH_TEXT_ARGS(berth_v1_Model_name(model)),
                        BERTH_TEXT_ARGS(berth_v1_EngineInfo_version(engine->info)),
                        BERTH_TEXT_ARGS(berth_v1_LoadOptions_cache_type(options)));
    add_stamp(&tag, engine->source);
    size_t count = 0;
    const berth_v1_ModelFile *const *files = berth_model_files(model, &count, arena);
    for (size_t i = 0; i < count; i++) {
        add_stamp(&tag, berth_text_copy(arena, berth_v1_ModelFile_path(files[i])).data);
    }
    const upb_StringView *adapters = berth_v1_LoadOptions_adapters(options, &count);
    for (size_t i = 0; i < count; i++) {
        add_stamp(&tag, berth_text_copy(arena, adapters[i]).data);
    }
    const char *copy = berth_text_copy(arena, berth_text(tag.data)).data;
    berth_buffer_free(&tag);
    return copy;
}

static bool is_current(const Locker *locker)
{
    char *lines = strdup(locker->tag);
    char *rest = NULL;
    berth_buffer now = {0};
    const char *names = strtok_r(lines, "\n", &rest);
    berth_buffer_format(&now, "%s\n", names ? names : "");
    for (const char *line; names && (line = strtok_r(NULL, "\n", &rest)) && strchr(line, ' ');) {
        add_stamp(&now, strchr(line, ' ') + 1);
    }
    bool is_same = strcmp(now.data, locker->tag) == 0;
    berth_buffer_free(&now);
    free(lines);
    return is_same;
}

static uint64_t bytes_in(const Locker *locker)
{
    struct stat status;
    return stat(locker->path, &status) == 0 ? (uint64_t)status.st_blocks * BLOCK_BYTES : 0;
}

bool locker_is_on_disk(const Locker *locker)
{
    return locker && locker->folder;
}

static const char *disk_folder(upb_Arena *arena)
{
    return path_join(arena, berth_home(arena), "prompt-cache");
}

/* `name` is its folder's, or NULL for one in memory. */
static Locker *locker_new(const char *tag, const char *name)
{
    Locker *locker = BERTH_NEW(Locker);
    upb_Arena *arena = upb_Arena_New();
    *locker = (Locker){.arena = arena, .memory = -1};
    locker->tag = berth_text_copy(arena, berth_text(tag)).data;
    if (name) {
        locker->folder = path_join(arena, disk_folder(arena), name);
        locker->path = path_join(arena, locker->folder, CACHE_FILE);
    }
    return locker;
}

static void locker_free(Locker *locker)
{
    if (locker->memory >= 0) {
        close(locker->memory);
    }
    upb_Arena_Free(locker->arena);
    free(locker);
}

static void drop(Lockers *lockers, Locker *locker)
{
    berth_error error;
    if (locker->folder && !folder_remove(locker->folder, &error)) {
        log_warning("%s", error.message);
    }
    list_remove(&lockers->all, locker);
    locker_free(locker);
}

/* It has no name in any file system, so it needs no room in /dev/shm and ends with this process.
 * A worker reaches it through /proc, whose number for this process need not be getpid()'s. */
static bool make_in_memory(Locker *locker)
{
#ifdef MFD_CLOEXEC
    char self[32] = "";
    if (locker->memory < 0 && readlink("/proc/self", self, sizeof self - 1) > 0) {
        locker->memory = memfd_create("berth-prompt-cache", MFD_CLOEXEC);
        locker->path =
            berth_text_format(locker->arena, "/proc/%s/fd/%d", self, locker->memory).data;
    }
#endif
    return locker->memory >= 0;
}

static bool make_on_disk(const Locker *locker, upb_Arena *arena)
{
    berth_error error;
    const char *tag_path = path_join(arena, locker->folder, TAG_FILE);
    bool ok = folder_make(locker->folder, &error) &&
              (file_status(tag_path).exists ||
               file_replace(tag_path, (berth_bytes){locker->tag, strlen(locker->tag)}, &error)) &&
              (file_status(locker->path).exists ||
               file_replace(locker->path, (berth_bytes){"", 0}, &error));
    if (!ok) {
        log_warning("prompts will not be saved: %s", error.message);
    }
    return ok;
}

static Locker *find(const Lockers *lockers, const char *tag, bool on_disk)
{
    for (size_t i = 0; i < lockers->all.count; i++) {
        Locker *locker = lockers->all.items[i];
        if (locker_is_on_disk(locker) == on_disk && strcmp(locker->tag, tag) == 0) {
            return locker;
        }
    }
    return NULL;
}

static int64_t written_at(const Locker *locker)
{
    return locker->folder ? file_status(locker->path).modified_unix_nanos : INT64_MAX;
}

static void find_on_disk(Lockers *lockers)
{
    upb_Arena *arena = upb_Arena_New();
    const char *folder = disk_folder(arena);
    List names = {0};
    berth_error error;
    folder_list(folder, arena, &names, &error);
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        const char *path = path_join(arena, folder, name);
        berth_buffer tag = {0};
        if (!file_read(path_join(arena, path, TAG_FILE), &tag, &error) || !tag.size ||
            strcmp(checksum_text(tag.data, arena), name) != 0) {
            if (is_hex(name, SHA256_DIGITS)) {
                folder_remove(path, &error);
            }
        } else if (!find(lockers, tag.data, true)) {
            Locker *locker = locker_new(tag.data, name);
            size_t at = lockers->all.count;
            while (at && written_at(lockers->all.items[at - 1]) > written_at(locker)) {
                at--;
            }
            list_insert(&lockers->all, at, locker);
        }
        berth_buffer_free(&tag);
    }
    list_free(&names);
    upb_Arena_Free(arena);
}

static bool keep_within(Lockers *lockers, bool on_disk, uint64_t most)
{
    size_t before = lockers->all.count;
    for (size_t i = before; i-- > 0;) {
        Locker *locker = lockers->all.items[i];
        if (locker->users || locker_is_on_disk(locker) != on_disk) {
            continue;
        }
        uint64_t bytes = bytes_in(locker);
        if (bytes && bytes <= most) {
            most -= bytes;
        } else if (bytes || !on_disk || !most) { /* Another process may be about to fill it. */
            drop(lockers, locker);
        }
    }
    return lockers->all.count < before;
}

bool lockers_yield(Lockers *lockers, uint64_t bytes)
{
    return keep_within(lockers, false, bytes);
}

void lockers_tidy(Lockers *lockers)
{
    for (size_t i = lockers->all.count; i-- > 0;) {
        Locker *locker = lockers->all.items[i];
        if (!locker->users && !is_current(locker)) {
            drop(lockers, locker);
        }
    }
    keep_within(lockers, false, lockers->most_in_memory);
    keep_within(lockers, true, lockers->most_on_disk);
}

void lockers_configure(Lockers *lockers, const berth_v1_Settings *settings, uint64_t total_memory)
{
    lockers->most_in_memory = berth_v1_Settings_has_saved_cache_bytes(settings)
                                  ? berth_v1_Settings_saved_cache_bytes(settings)
                                  : total_memory / SHARE_OF_MEMORY;
    lockers->most_on_disk = berth_v1_Settings_disk_cache_bytes(settings);
    if (lockers->most_on_disk) {
        find_on_disk(lockers);
    }
    lockers_tidy(lockers);
}

void lockers_free(Lockers *lockers)
{
    for (size_t i = 0; i < lockers->all.count; i++) {
        locker_free(lockers->all.items[i]);
    }
    list_free(&lockers->all);
}

static void mark_used(Lockers *lockers, Locker *locker)
{
    list_remove(&lockers->all, locker);
    list_add(&lockers->all, locker);
}

Locker *lockers_take(Lockers *lockers, const Engine *engine, berth_v1_ModelSpec *spec,
                     uint64_t room, upb_Arena *arena)
{
    bool on_disk = lockers->most_on_disk > 0;
    uint64_t most = on_disk ? lockers->most_on_disk : lockers->most_in_memory;
    const char *tag = make_tag(engine, spec, arena);
    Locker *locker = find(lockers, tag, on_disk);
    if (locker) {
        mark_used(lockers, locker);
    }
    lockers_yield(lockers, room);
    if (!most) {
        return NULL;
    }
    locker = find(lockers, tag, on_disk);
    locker = locker ? locker : locker_new(tag, on_disk ? checksum_text(tag, arena) : NULL);
    if (!(on_disk ? make_on_disk(locker, arena) : make_in_memory(locker))) {
        if (!locker->users) {
            drop(lockers, locker);
        }
        return NULL;
    }
    mark_used(lockers, locker);
    locker->users++;
    berth_v1_SavedCache *saved = berth_v1_LoadOptions_mutable_saved_cache(
        berth_v1_ModelSpec_mutable_options(spec, arena), arena);
    berth_v1_SavedCache_set_path(saved, berth_text(locker->path));
    berth_v1_SavedCache_set_most_bytes(saved, most);
    berth_v1_SavedCache_set_on_disk(saved, on_disk);
    return locker;
}

void lockers_release(Lockers *lockers, Locker *locker)
{
    if (locker) {
        locker->users--;
        mark_used(lockers, locker);
        lockers_tidy(lockers);
    }
}

uint64_t lockers_idle_bytes(const Lockers *lockers)
{
    uint64_t total = 0;
    for (size_t i = 0; i < lockers->all.count; i++) {
        const Locker *locker = lockers->all.items[i];
        total += locker->users || locker->folder ? 0 : bytes_in(locker);
    }
    return total;
}

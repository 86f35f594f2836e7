/* Small files and folders. Every call blocks. Returned paths are in the arena. */
#pragma once

#include "base/list.h"

#include <berth/codec.h>

const char *path_join(upb_Arena *arena, const char *folder, const char *name);
const char *path_parent(upb_Arena *arena, const char *path);
/* The part after the last '/'. */
const char *path_name(const char *path);
/* With links followed. NULL with `io` if nothing is there. */
const char *path_resolve(upb_Arena *arena, const char *path, berth_error *error);

/* BERTH_HOME, or the platform's data folder. It may not exist yet. */
const char *berth_home(upb_Arena *arena);

typedef struct {
    bool exists;
    bool is_folder;
    uint64_t size;
    int64_t modified_unix_nanos;
} FileStatus;
/* Follows links. */
FileStatus file_status(const char *path);

bool file_read(const char *path, berth_buffer *out, berth_error *error);
/* Readers see the old content or the new, even after a crash. Only the owner may read it. */
bool file_replace(const char *path, berth_bytes content, berth_error *error);

/* Makes missing parents too, for the owner alone. */
bool folder_make(const char *path, berth_error *error);
/* Adds the names in a folder to `names`, in byte order. */
bool folder_list(const char *path, upb_Arena *arena, List *names, berth_error *error);
/* Removes links, never what they point at. Succeeds if nothing is there. */
bool folder_remove(const char *path, berth_error *error);

/* Puts a berth_v1_Model together, and remembers what it was made from. */
#pragma once

#include "base/files.h"

/* A path, and what was there when it was read. */
typedef struct {
    const char *path;
    FileStatus status;
} Stamp;

/* Everything in it lives in one arena. */
typedef struct {
    const char *name;
    berth_v1_Model *model;
    Stamp *stamps;
    size_t stamp_count;
} Entry;

Entry *entry_new(const char *name, upb_Arena *arena);
void entry_rename(Entry *entry, const char *name, upb_Arena *arena);

/* Returns what is at `path` now. The entry is current for as long as that stays so. */
FileStatus entry_watch(Entry *entry, const char *path, upb_Arena *arena);
bool entry_is_current(const Entry *entry);

/* Adds a file that is on disk, with its real size; one that is not becomes the model's problem. */
berth_v1_ModelFile *entry_add_file(Entry *entry, const char *path, int32_t role, upb_Arena *arena);

/* Marks the model as unusable, unless it already has a problem. */
void entry_set_problem(Entry *entry, upb_Arena *arena, const char *format, ...) BERTH_PRINTF(3);

/* Appends to the model's artifact, in the layout that the number of its files calls for. */
void model_add_file(berth_v1_Model *model, berth_v1_ModelFile *file, upb_Arena *arena);

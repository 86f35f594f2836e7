/* Finds the models in the user's own folders, by their files' names alone. */
#pragma once

#include "model/entry.h"

typedef struct {
    upb_Arena *arena;
    const List *formats; /* Lower-case extensions. */
    List visited;        /* Resolved paths of folders not to enter (again). The caller frees it. */
    List *entries;       /* What was found is added here. */
} FolderScan;

/* Searches `root` and all below it. What cannot be read is passed over. */
void folder_scan(FolderScan *scan, const char *root);

/* The model that the file at the absolute `path` is, or is a shard of. NULL if it is none. */
Entry *folder_read_file(const char *path, upb_Arena *arena);

/* The file BERTH_HOME/digests, which keeps the hashes of files that are used in place. It is only
 * a cache: what is damaged, or of another version, counts as empty. Calls block. */
#pragma once

#include "base/list.h"
#include "model/checksum.h"

/* Three hashes, so that a line has one size whatever the path holds. */
typedef struct {
    char place[SHA256_DIGITS + 1];   /* Of the file's path. */
    char state[SHA256_DIGITS + 1];   /* Of its size, times and inode when it was read. */
    char content[SHA256_DIGITS + 1]; /* Of its bytes. */
} HashLine;

enum { HASH_BOOK_LINES = 4096 };

const char *hash_book_path(upb_Arena *arena);

/* Adds each HashLine, in the arena, to `lines`. */
void hash_book_read(const char *path, upb_Arena *arena, List *lines);

/* Replaces any line of the same place, and drops the oldest from a full book. */
bool hash_book_add(const char *path, const HashLine *line, berth_error *error);

/* The hashes by which the hub knows its files, in lower-case hexadecimal. */
#pragma once

#include "pull/progress.h"

#include <berth/codec.h>

enum { SHA256_DIGITS = 64, GIT_BLOB_DIGITS = 40 };

typedef enum { CHECKSUM_SHA256, CHECKSUM_GIT_BLOB } ChecksumKind;

bool is_hex(const char *text, size_t digits);

const char *checksum_text(const char *text, upb_Arena *arena); /* SHA-256. */

/* NULL if the file cannot be read. Reports its way through the file as `step`. */
const char *checksum_file(const char *path, ChecksumKind kind, const Progress *progress,
                          const char *step, upb_Arena *arena, berth_error *error);

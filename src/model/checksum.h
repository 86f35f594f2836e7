/* The hashes by which files and models are known, in lower-case hexadecimal. */
#pragma once

#include "base/progress.h"

#include <berth/codec.h>

enum { SHA256_DIGITS = 64, GIT_BLOB_DIGITS = 40 };

#define DIGEST_PREFIX "sha256:"

typedef enum { CHECKSUM_SHA256, CHECKSUM_GIT_BLOB } ChecksumKind;

bool is_hex(const char *text, size_t digits);

const char *checksum_text(const char *text, upb_Arena *arena); /* SHA-256. */

/* NULL if the file cannot be read. Reports its way through the file as `step`. */
const char *checksum_file(const char *path, ChecksumKind kind, const Progress *progress,
                          const char *step, upb_Arena *arena, berth_error *error);

/* The digest of a model whose files all have their hashes. */
upb_StringView checksum_model(const berth_v1_Model *model, upb_Arena *arena);

/* A hash that is fed piece by piece. checksum_finish() frees it. Only git's needs the `size`. */
typedef struct evp_md_ctx_st Checksum;
Checksum *checksum_start(ChecksumKind kind, uint64_t size);
void checksum_add(Checksum *checksum, const void *data, size_t size);
/* Reports its way through the file as `step`. */
bool checksum_add_file(Checksum *checksum, const char *path, const Progress *progress,
                       const char *step, berth_error *error);
/* Asks `goes_on` after each block, and fails with `cancelled` if it says no. */
bool checksum_add_while(Checksum *checksum, const char *path,
                        bool (*goes_on)(void *context, uint64_t done), void *context,
                        berth_error *error);
const char *checksum_finish(Checksum *checksum, upb_Arena *arena);

#include "model/checksum.h"

#include "base/files.h"

#include <errno.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_SIZE = 1 << 20 };

bool is_hex(const char *text, size_t digits)
{
    return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

Checksum *checksum_start(ChecksumKind kind, uint64_t size)
{
    Checksum *checksum = EVP_MD_CTX_new();
    EVP_DigestInit_ex(checksum, kind == CHECKSUM_SHA256 ? EVP_sha256() : EVP_sha1(), NULL);
    if (kind == CHECKSUM_GIT_BLOB) {
        char header[32];
        snprintf(header, sizeof header, "blob %" PRIu64, size);
        checksum_add(checksum, header, strlen(header) + 1); /* With its NUL. */
    }
    return checksum;
}

void checksum_add(Checksum *checksum, const void *data, size_t size)
{
    EVP_DigestUpdate(checksum, data, size);
}

bool checksum_add_while(Checksum *checksum, const char *path,
                        bool (*goes_on)(void *context, uint64_t done), void *context,
                        berth_error *error)
{
    FILE *file = fopen(path, "rbe");
    if (!file) {
        return BERTH_FAIL(error, IO, "cannot read %s: %s", path, strerror(errno));
    }
    char *block = berth_alloc(BLOCK_SIZE, 1);
    uint64_t done = 0;
    bool ok = true;
    for (size_t size = BLOCK_SIZE; ok && size == BLOCK_SIZE;) {
        size = fread(block, 1, BLOCK_SIZE, file);
        checksum_add(checksum, block, size);
        done += size;
        ok = goes_on(context, done) || BERTH_FAIL(error, CANCELLED, "stopped reading %s", path);
    }
    ok = ok && (!ferror(file) || BERTH_FAIL(error, IO, "cannot read %s", path));
    free(block);
    fclose(file);
    return ok;
}

const char *checksum_finish(Checksum *checksum, upb_Arena *arena)
{
    unsigned char bytes[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    EVP_DigestFinal_ex(checksum, bytes, &size);
    EVP_MD_CTX_free(checksum);
    char hex[(2 * EVP_MAX_MD_SIZE) + 1] = "";
    for (size_t i = 0; i < size; i++) {
        snprintf(hex + (2 * i), 3, "%02x", bytes[i]);
    }
    return berth_text_copy(arena, berth_text(hex)).data;
}

const char *checksum_text(const char *text, upb_Arena *arena)
{
    Checksum *checksum = checksum_start(CHECKSUM_SHA256, 0);
    checksum_add(checksum, text, strlen(text));
    return checksum_finish(checksum, arena);
}

typedef struct {
    const Progress *progress;
    const char *step;
    uint64_t total;
} Reading;

static bool report_reading(void *context, uint64_t done)
{
    const Reading *reading = context;
    if (reading->total > BLOCK_SIZE) {
        progress_report(reading->progress, reading->step, done, reading->total);
    }
    return true;
}

bool checksum_add_file(Checksum *checksum, const char *path, const Progress *progress,
                       const char *step, berth_error *error)
{
    Reading reading = {progress, step, file_status(path).size};
    return checksum_add_while(checksum, path, report_reading, &reading, error);
}

const char *checksum_file(const char *path, ChecksumKind kind, const Progress *progress,
                          const char *step, upb_Arena *arena, berth_error *error)
{
    Checksum *checksum = checksum_start(kind, file_status(path).size);
    bool ok = checksum_add_file(checksum, path, progress, step, error);
    const char *hash = checksum_finish(checksum, arena);
    return ok ? hash : NULL;
}

upb_StringView checksum_model(const berth_v1_Model *model, upb_Arena *arena)
{
    size_t count = 0;
    const berth_v1_ModelFile *const *files = berth_model_files(model, &count, arena);
    Checksum *checksum = checksum_start(CHECKSUM_SHA256, 0);
    for (size_t i = 0; i < count; i++) {
        upb_StringView hash = berth_v1_ModelFile_sha256(files[i]);
        checksum_add(checksum, hash.data, hash.size);
        checksum_add(checksum, "\n", 1);
    }
    return berth_text_format(arena, DIGEST_PREFIX "%s", checksum_finish(checksum, arena));
}

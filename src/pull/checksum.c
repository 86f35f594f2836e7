#include "pull/checksum.h"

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

static EVP_MD_CTX *hash_start(const EVP_MD *algorithm)
{
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    EVP_DigestInit_ex(hash, algorithm, NULL);
    return hash;
}

static const char *hash_finish(EVP_MD_CTX *hash, upb_Arena *arena)
{
    unsigned char bytes[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    EVP_DigestFinal_ex(hash, bytes, &size);
    EVP_MD_CTX_free(hash);
    char hex[(2 * EVP_MAX_MD_SIZE) + 1] = "";
    for (size_t i = 0; i < size; i++) {
        snprintf(hex + (2 * i), 3, "%02x", bytes[i]);
    }
    return berth_text_copy(arena, berth_text(hex)).data;
}

const char *checksum_text(const char *text, upb_Arena *arena)
{
    EVP_MD_CTX *hash = hash_start(EVP_sha256());
    EVP_DigestUpdate(hash, text, strlen(text));
    return hash_finish(hash, arena);
}

const char *checksum_file(const char *path, ChecksumKind kind, const Progress *progress,
                          const char *step, upb_Arena *arena, berth_error *error)
{
    FILE *file = fopen(path, "rbe");
    if (!file) {
        BERTH_FAIL(error, IO, "cannot read %s: %s", path, strerror(errno));
        return NULL;
    }
    uint64_t total = file_status(path).size;
    EVP_MD_CTX *hash = hash_start(kind == CHECKSUM_SHA256 ? EVP_sha256() : EVP_sha1());
    if (kind == CHECKSUM_GIT_BLOB) {
        upb_StringView header = berth_text_format(arena, "blob %" PRIu64, total);
        EVP_DigestUpdate(hash, header.data, header.size + 1); /* With its NUL. */
    }
    char *block = berth_alloc(BLOCK_SIZE, 1);
    uint64_t done = 0;
    for (size_t size = BLOCK_SIZE; size == BLOCK_SIZE;) {
        size = fread(block, 1, BLOCK_SIZE, file);
        EVP_DigestUpdate(hash, block, size);
        done += size;
        if (total > BLOCK_SIZE) {
            progress_report(progress, step, done, total);
        }
    }
    bool ok = !ferror(file) || BERTH_FAIL(error, IO, "cannot read %s", path);
    free(block);
    fclose(file);
    const char *checksum = hash_finish(hash, arena);
    return ok ? checksum : NULL;
}

#include "pull/holding.h"

#include "model/checksum.h"
#include "model/store.h"

#include <string.h>

enum { LONGEST_FILE_NAME = 255, MOST_FILES = 4096 };

static const uint64_t LARGEST_FILE = (uint64_t)1 << 48;

static bool is_file_name(upb_StringView name, upb_Arena *arena)
{
    const char *text = berth_text_copy(arena, name).data;
    return name.size <= LONGEST_FILE_NAME && path_stays_inside(name) && !strchr(text, '/') &&
           is_printable(text);
}

/* What is wrong with the file at this position, or NULL. */
static const char *fault_of(const berth_v1_ModelFile *const *files, size_t at, upb_Arena *arena)
{
    upb_StringView name = berth_v1_ModelFile_path(files[at]);
    upb_StringView hash = berth_v1_ModelFile_sha256(files[at]);
    if (!is_file_name(name, arena)) {
        return "a file's name is not a plain one";
    }
    if (hash.size != SHA256_DIGITS || !is_hex(berth_text_copy(arena, hash).data, SHA256_DIGITS)) {
        return "a file has no hash";
    }
    if (berth_v1_ModelFile_size_bytes(files[at]) > LARGEST_FILE) {
        return "a file is absurdly large";
    }
    for (size_t i = 0; i < at; i++) {
        if (upb_StringView_IsEqual(name, berth_v1_ModelFile_path(files[i]))) {
            return "two files have one name";
        }
    }
    return NULL;
}

bool holding_check(const Holding *holding, upb_Arena *arena, berth_error *error)
{
    const berth_v1_Model *model = holding->model;
    size_t count = 0;
    const berth_v1_ModelFile *const *files = berth_model_files(model, &count, arena);
    const char *fault = count && count <= MOST_FILES ? NULL : "it has no files, or far too many";
    for (size_t i = 0; !fault && i < count; i++) {
        fault = fault_of(files, i, arena);
    }
    if (!fault && !is_file_name(berth_v1_Model_format(model), arena)) {
        fault = "its format is no file extension";
    }
    if (!fault &&
        !upb_StringView_IsEqual(checksum_model(model, arena), berth_v1_Model_digest(model))) {
        fault = "its files' hashes do not give its digest";
    }
    return !fault || BERTH_FAIL(error, BAD_MODEL, "'%.*s' cannot be taken from %s: %s",
                                BERTH_TEXT_ARGS(berth_v1_Model_name(model)), holding->node, fault);
}

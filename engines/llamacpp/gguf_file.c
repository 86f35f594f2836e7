#include "gguf_file.h"

#include "backend.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

const char *file_name_of(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* What ends up under a .gguf name when a download goes wrong. */
static const char *guess_content(const char *start)
{
    static const struct {
        size_t offset;
        const char *sign;
        const char *what;
    } KINDS[] = {
        {0, "version https://git-lfs", "it is a Git LFS pointer; run 'git lfs pull'"},
        {0, "<", "it looks like a web page; download the file itself"},
        {0, "{\"", "it looks like JSON, perhaps a server's error message"},
        {0, "PK", "it is a zip archive or a PyTorch checkpoint"},
        {8, "{\"", "it looks like safetensors; 'berth pull' converts those"},
        {0, "lmgg", "it is in the GGML format that came before GGUF"},
        {0, "tjgg", "it is in the GGML format that came before GGUF"},
    };
    for (size_t i = 0; i < sizeof KINDS / sizeof KINDS[0]; i++) {
        if (strncmp(start + KINDS[i].offset, KINDS[i].sign, strlen(KINDS[i].sign)) == 0) {
            return KINDS[i].what;
        }
    }
    return "it does not start with 'GGUF'";
}

static struct gguf_context *read_header(FILE *file, const char *name, uint64_t size,
                                        berth_error *error)
{
    char start[32] = "";
    size_t got = fread(start, 1, sizeof start - 1, file);
    if (!got) {
        BERTH_FAIL(error, BAD_MODEL, "%s is empty", name);
        return NULL;
    }
    if (strncmp(start, GGUF_MAGIC, got < 4 ? got : 4) != 0) {
        BERTH_FAIL(error, BAD_MODEL, "%s is not a GGUF file: %s", name, guess_content(start));
        return NULL;
    }
    fseek(file, 0, SEEK_SET);
    backend_begin(true);
    struct gguf_context *header =
        gguf_init_from_file_ptr(file, (struct gguf_init_params){true, NULL});
    if (!header) {
        BERTH_FAIL(error, BAD_MODEL,
                   "%s is cut short or damaged within its header (%" PRIu64 " bytes in all): %s",
                   name, size, backend_cause());
    }
    return header;
}

static bool count_tensors(const struct gguf_context *header, const char *name, uint64_t size,
                          TensorTally *tally, berth_error *error)
{
    uint64_t end = 0;
    for (int64_t i = 0; i < gguf_get_n_tensors(header); i++) {
        enum ggml_type type = gguf_get_tensor_type(header, i);
        uint64_t bytes = gguf_get_tensor_size(header, i);
        tally->parameters += bytes / ggml_type_size(type) * ggml_blck_size(type);
        tally->bytes += bytes;
        tally->bytes_by_type[type] += bytes;
        end = gguf_get_data_offset(header) + gguf_get_tensor_offset(header, i) + bytes;
    }
    return end <= size || BERTH_FAIL(error, BAD_MODEL,
                                     "%s is cut short: it has %" PRIu64 " of its %" PRIu64
                                     " bytes; download it again",
                                     name, size, end);
}

struct gguf_context *gguf_file_open(const char *path, TensorTally *tally, berth_error *error)
{
    const char *name = file_name_of(path);
    struct stat status;
    FILE *file = stat(path, &status) == 0 ? fopen(path, "rbe") : NULL;
    if (!file) {
        BERTH_FAIL(error, BAD_MODEL, "cannot read %s: %s", path, strerror(errno));
        return NULL;
    }
    struct gguf_context *header = read_header(file, name, status.st_size, error);
    fclose(file);
    if (header && !count_tensors(header, name, status.st_size, tally, error)) {
        gguf_free(header);
        return NULL;
    }
    return header;
}

bool gguf_file_tally(const char *path, TensorTally *tally, berth_error *error)
{
    struct gguf_context *header = gguf_file_open(path, tally, error);
    gguf_free(header);
    return header != NULL;
}

const char *gguf_file_text(const struct gguf_context *file, const char *key)
{
    int64_t at = gguf_find_key(file, key);
    return at >= 0 && gguf_get_kv_type(file, at) == GGUF_TYPE_STRING ? gguf_get_val_str(file, at)
                                                                     : NULL;
}

bool gguf_file_number(const struct gguf_context *file, const char *key, uint32_t *value)
{
    int64_t at = gguf_find_key(file, key);
    switch (at < 0 ? GGUF_TYPE_COUNT : gguf_get_kv_type(file, at)) {
    case GGUF_TYPE_UINT16:
        *value = gguf_get_val_u16(file, at);
        return true;
    case GGUF_TYPE_UINT32:
        *value = gguf_get_val_u32(file, at);
        return true;
    case GGUF_TYPE_INT32:
        *value = (uint32_t)gguf_get_val_i32(file, at);
        return true;
    default:
        return false;
    }
}

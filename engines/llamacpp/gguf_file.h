/* Opens GGUF headers, with an error that says what is wrong with a file that is not whole. */
#pragma once

#include <berth/codec.h>
#include <gguf.h>

typedef struct {
    uint64_t parameters;
    uint64_t bytes;
    uint64_t bytes_by_type[GGML_TYPE_COUNT];
} TensorTally;

/* Adds the file's tensors to `tally`. Release the result with gguf_free(). */
struct gguf_context *gguf_file_open(const char *path, TensorTally *tally, berth_error *error);

/* For a file whose keys are of no interest. */
bool gguf_file_tally(const char *path, TensorTally *tally, berth_error *error);

/* NULL if the key is missing or is not a string. */
const char *gguf_file_text(const struct gguf_context *file, const char *key);
/* False if the key is missing or is not a whole number. */
bool gguf_file_number(const struct gguf_context *file, const char *key, uint32_t *value);

const char *file_name_of(const char *path);

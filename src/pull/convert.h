/* Makes a GGUF from safetensors, with llama.cpp's own tools. */
#pragma once

#include "pull/selection.h"

#define CONVERT_DEFAULT_QUANTIZATION "Q8_0"

/* Fails, and lists those that there are, unless a model can be converted to this one. */
bool convert_check_quantization(const char *quantization, berth_error *error);

/* Returns the converter's Python, having installed it if this is its first use. Fails where this
 * machine cannot convert to `quantization`, so call it before a long download. */
const char *convert_prepare(const char *quantization, const Progress *progress, upb_Arena *arena,
                            berth_error *error);

typedef struct {
    const char *python;
    const char *work;
    int lock;            /* The one that guards `work`. */
    bool is_header_only; /* The weights are holes, in the safetensors and in the result. */
} Conversion;

/* Converts the files that were downloaded into `work`, and returns the result's path there. */
const char *convert_files(const Hub *hub, const Selection *selection, const Conversion *conversion,
                          berth_error *error);

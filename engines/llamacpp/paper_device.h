/* A GPU on paper, for dry runs. llama.cpp lays a model out on it exactly as on a real one, but it
 * holds no memory, so planning costs a full card nothing and needs no card at all. */
#pragma once

#include <ggml-backend-impl.h>

typedef struct {
    struct ggml_backend_device device;
    struct ggml_backend_buffer_type buffer_type;
    struct ggml_backend_reg backend;
    const char *name;
    ggml_backend_dev_t real;
    size_t allocated; /* The sum of all that it was asked for. */
} PaperDevice;

/* What it can run, and how it pads tensors, it asks of `real`. With none it runs everything. */
void paper_device_init(PaperDevice *paper, const char *name, ggml_backend_dev_t real);

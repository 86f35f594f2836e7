/* llama.cpp's state for the whole process: its backends and its log. */
#pragma once

#include <berth/codec.h>
#include <llama.h>

void backend_check(const berth_host *host, berth_bytes request, berth_reply *reply);

typedef struct {
    uint64_t total;
    uint64_t free;
} SystemMemory;
SystemMemory backend_memory(void);

/* Unspecified for a backend that Berth does not know. */
berth_v1_Runtime backend_runtime(ggml_backend_dev_t device);

/* llama.cpp gives its reasons only to its log. This forgets the calling thread's earlier ones;
 * with `quiet`, the next ones stay out of Berth's log. */
void backend_begin(bool quiet);
/* The first error that llama.cpp logged on this thread since then. */
const char *backend_cause(void);

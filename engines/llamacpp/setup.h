/* Turns Berth's options into llama.cpp's, once, for dry runs and real loads alike. */
#pragma once

#include "paper_device.h"
#include "spec.h"

#include <llama.h>

enum {
    MOST_DEVICES = 16,
    BATCH_TOKENS = 512,
    CACHE_STEP = 256, /* llama.cpp rounds its cache up to this. */
    /* On the CPU the cache starts at this size, and grows as it is needed. */
    FIRST_CPU_CACHE_TOKENS = 2048,
};

/* It must not move, and must outlive the model. */
typedef struct Setup {
    struct llama_model *model;
    struct llama_context_params context; /* For the whole cache. */
    uint32_t parallel;
    bool speculates;
    bool is_wholly_on_gpu;
    struct llama_adapter_lora **adapters; /* The model frees them. */
    float *adapter_scales;
    size_t adapter_count;

    struct Setup *draft; /* NULL if there is none. It lies on the same devices. */
    struct llama_context *draft_context;
    size_t shared_vocabulary; /* Of a draft: the tokens that both models have. */

    size_t device_count;
    ggml_backend_dev_t devices[MOST_DEVICES + 1];
    berth_v1_Runtime runtime;
    PaperDevice paper[MOST_DEVICES];
    float shares[MOST_DEVICES];
    struct llama_model_tensor_buft_override overrides[2];
} Setup;

/* Loads the weights or, for a dry run, only lays them out. Then fills in `context`. */
bool setup_open(Setup *setup, const Spec *spec, bool dry_run, berth_error *error);
void setup_close(Setup *setup);

struct llama_context *setup_new_context(const Setup *setup, uint32_t cache_tokens,
                                        berth_error *error);

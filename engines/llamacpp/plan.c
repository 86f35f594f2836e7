#include "plan.h"

#include "gguf_file.h"
#include "shim.h"

#define MIB (1024ULL * 1024)

/* Memory beyond llama.cpp's buffers, and the part of it that appears only at the first prompt.
 * CUDA's is from an H100, where the peak lay 608 to 686 MiB above the buffers, with up to 150 MiB
 * of it late. The others are cautious guesses. */
typedef struct {
    uint64_t peak;
    uint64_t late;
} Overhead;

static Overhead overhead_of(berth_v1_Runtime runtime)
{
    switch (runtime) {
    case berth_v1_RUNTIME_CUDA:
    case berth_v1_RUNTIME_HIP:
        return (Overhead){704 * MIB, 176 * MIB};
    case berth_v1_RUNTIME_VULKAN:
        return (Overhead){512 * MIB, 384 * MIB};
    case berth_v1_RUNTIME_METAL:
        return (Overhead){256 * MIB, 128 * MIB};
    default:
        return (Overhead){0};
    }
}

/* The worker itself, with its tokenizer; and a GPU driver's own share of system memory. */
static const uint64_t PROCESS_BYTES = 96 * MIB;
static const uint64_t DRIVER_HOST_BYTES = 384 * MIB;

typedef struct {
    const Setup *setup;
    berth_v1_DeviceMemory *devices[MOST_DEVICES];
    berth_v1_DeviceMemory *host;
} Tally;

#define ADD(memory, field, amount) \
    berth_v1_DeviceMemory_set_##field(memory, berth_v1_DeviceMemory_##field(memory) + (amount))

static void count_buffer(void *owner, ggml_backend_buffer_type_t type, size_t weights, size_t cache,
                         size_t compute)
{
    Tally *tally = owner;
    berth_v1_DeviceMemory *memory = tally->host;
    for (size_t i = 0; i < tally->setup->device_count && !ggml_backend_buft_is_host(type); i++) {
        memory = ggml_backend_buft_get_device(type) == tally->setup->devices[i] ? tally->devices[i]
                                                                                : memory;
    }
    ADD(memory, weights_bytes, weights);
    ADD(memory, cache_bytes, cache);
    ADD(memory, compute_bytes, compute);
    /* Plain weights in system memory are a mapped file, which the system counts as free. */
    ADD(memory, unseen_bytes,
        memory == tally->host && ggml_backend_buft_is_host(type) ? weights : 0);
}

/* An adapter's tensors lie beside the layers that they change, so any device may get them all. */
static bool count_side_files(const Spec *spec, const Tally *tally, berth_error *error)
{
    TensorTally projector = {0};
    TensorTally adapters = {0};
    bool ok = !spec->projector || gguf_file_tally(spec->projector, &projector, error);
    for (size_t i = 0; i < spec->adapter_count; i++) {
        ok = ok && gguf_file_tally(spec->adapters[i], &adapters, error);
    }
    ADD(tally->host, weights_bytes, adapters.bytes);
    for (size_t i = 0; i < tally->setup->device_count; i++) {
        ADD(tally->devices[i], weights_bytes, adapters.bytes);
    }
    berth_v1_DeviceMemory *first = tally->setup->device_count ? tally->devices[0] : tally->host;
    ADD(first, weights_bytes, projector.bytes);
    ADD(first, unseen_bytes, projector.bytes);
    return ok;
}

bool plan_measure(const Setup *setup, const Spec *spec, const struct llama_context *context,
                  berth_v1_MemoryPlan *plan, berth_error *error)
{
    Tally tally = {.setup = setup};
    for (size_t i = 0; i < setup->device_count; i++) {
        tally.devices[i] = berth_v1_MemoryPlan_add_devices(plan, spec->arena);
        berth_v1_DeviceMemory_set_device(tally.devices[i], berth_text(setup->paper[i].name));
        berth_v1_DeviceMemory_set_overhead_bytes(tally.devices[i],
                                                 overhead_of(setup->runtime).peak);
        berth_v1_DeviceMemory_set_unseen_bytes(tally.devices[i], overhead_of(setup->runtime).late);
    }
    tally.host = setup->device_count ? berth_v1_DeviceMemory_new(spec->arena)
                                     : berth_v1_MemoryPlan_add_devices(plan, spec->arena);
    berth_v1_DeviceMemory_set_device(tally.host, berth_text("cpu"));
    shim_visit_buffers(context, count_buffer, &tally);
    if (setup->draft) {
        Tally draft = tally;
        draft.setup = setup->draft;
        shim_visit_buffers(setup->draft_context, count_buffer, &draft);
    }
    berth_v1_MemoryPlan_set_parallel(plan, setup->parallel);
    if (!count_side_files(spec, &tally, error)) {
        return false;
    }

    uint64_t logits = sizeof(float) * setup->context.n_outputs_max *
                      llama_vocab_n_tokens(llama_model_get_vocab(setup->model));
    if (setup->device_count) {
        berth_v1_MemoryPlan_set_host_bytes(plan,
                                           berth_v1_DeviceMemory_weights_bytes(tally.host) +
                                               berth_v1_DeviceMemory_cache_bytes(tally.host) +
                                               berth_v1_DeviceMemory_compute_bytes(tally.host) +
                                               logits + PROCESS_BYTES + DRIVER_HOST_BYTES);
        berth_v1_MemoryPlan_set_host_unseen_bytes(plan,
                                                  berth_v1_DeviceMemory_unseen_bytes(tally.host));
    } else {
        ADD(tally.host, overhead_bytes, PROCESS_BYTES + logits);
        ADD(tally.host, unseen_bytes, berth_v1_DeviceMemory_compute_bytes(tally.host));
    }
    return true;
}

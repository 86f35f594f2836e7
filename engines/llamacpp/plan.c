#include "plan.h"

#include "gguf_file.h"
#include "shim.h"

#include <string.h>
#include <sys/param.h>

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

/* Files beside the weights go where the weights are. */
static bool count_side_files(const Spec *spec, berth_v1_DeviceMemory *memory, berth_error *error)
{
    TensorTally projector = {0};
    TensorTally adapters = {0};
    bool ok = !spec->projector || gguf_file_tally(spec->projector, &projector, error);
    for (size_t i = 0; i < spec->adapter_count; i++) {
        ok = ok && gguf_file_tally(spec->adapters[i], &adapters, error);
    }
    ADD(memory, weights_bytes, projector.bytes + adapters.bytes);
    ADD(memory, unseen_bytes, projector.bytes);
    return ok;
}

static void finish_cpu_plan(const Setup *setup, berth_v1_DeviceMemory *host, uint64_t logits)
{
    uint64_t tokens = setup->context.n_ctx;
    uint64_t cache = berth_v1_DeviceMemory_cache_bytes(host);
    uint64_t later = cache / tokens * (tokens - MIN(tokens, FIRST_CPU_CACHE_TOKENS));
    berth_v1_DeviceMemory_set_elastic_bytes(host,
                                            llama_model_is_recurrent(setup->model) ? 0 : later);
    ADD(host, overhead_bytes, PROCESS_BYTES + logits);
    ADD(host, unseen_bytes, berth_v1_DeviceMemory_compute_bytes(host));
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
    berth_v1_MemoryPlan_set_parallel(plan, setup->parallel);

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
        finish_cpu_plan(setup, tally.host, logits);
    }
    return count_side_files(spec, setup->device_count ? tally.devices[0] : tally.host, error);
}

/* llama.cpp always looks up the input embedding on the host, by choice. */
static bool is_input_lookup(const struct ggml_tensor *node)
{
    return node->op == GGML_OP_GET_ROWS && node->src[0]->buffer &&
           ggml_backend_buffer_is_host(node->src[0]->buffer) &&
           ggml_backend_buffer_get_usage(node->src[0]->buffer) ==
               GGML_BACKEND_BUFFER_USAGE_WEIGHTS &&
           strncmp(node->src[0]->name, "blk.", 4) != 0;
}

static void list_unsupported(Setup *setup, struct ggml_cgraph *graph, berth_v1_MemoryPlan *plan,
                             upb_Arena *arena)
{
    for (int i = 0; graph && i < ggml_graph_n_nodes(graph); i++) {
        const struct ggml_tensor *node = ggml_graph_node(graph, i);
        bool runs = true;
        for (size_t j = 0; j < setup->device_count; j++) {
            runs &= ggml_backend_dev_supports_op(setup->devices[j], node);
        }
        if (runs || is_input_lookup(node)) {
            continue;
        }
        upb_StringView name =
            berth_text_format(arena, "%s (%s)", ggml_op_desc(node),
                              ggml_type_name((node->src[0] ? node->src[0] : node)->type));
        size_t count = 0;
        const upb_StringView *known = berth_v1_MemoryPlan_unsupported_operations(plan, &count);
        if (!berth_text_in(name, known, count)) {
            berth_v1_MemoryPlan_add_unsupported_operations(plan, name, arena);
        }
    }
}

void plan_model(berth_bytes bytes, berth_reply *reply)
{
    Spec spec;
    Setup setup = {0};
    berth_error error;
    bool ok = spec_read(&spec, bytes, &error) && setup_open(&setup, &spec, true, &error);
    struct llama_context *context =
        ok ? setup_new_context(&setup, setup.context.n_ctx, &error) : NULL;
    berth_v1_Reply *result = berth_v1_Reply_new(spec.arena);
    berth_v1_MemoryPlan *plan = berth_v1_Reply_mutable_plan(result, spec.arena);
    if (context && plan_measure(&setup, &spec, context, plan, &error)) {
        bool is_described = berth_v1_LoadOptions_described_runtime(spec.options);
        berth_v1_MemoryPlan_set_estimate(plan, is_described);
        /* A backend may take an operation for one token and refuse it for many. */
        const uint32_t batches[] = {1, llama_n_ubatch(context)};
        for (size_t i = 0; i < 2 && setup.device_count && !is_described; i++) {
            list_unsupported(&setup, shim_graph(context, batches[i]), plan, spec.arena);
        }
        berth_reply_with(reply, result, spec.arena);
    } else {
        berth_reply_error(reply, &error);
    }
    llama_free(context);
    setup_close(&setup);
    spec_free(&spec);
}

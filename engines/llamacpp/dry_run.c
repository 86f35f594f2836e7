/* Lays a model out with no memory behind it, and asks the real backend what it would refuse. */
#include "plan.h"

#include "shim.h"

#include <string.h>
#include <sys/param.h>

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

static void try_graphs(Setup *setup, const Spec *spec, struct llama_context *context,
                       berth_v1_MemoryPlan *plan)
{
    for (size_t i = 0; i < setup->device_count; i++) {
        setup->paper[i].allocated = 0;
    }
    /* The context's own figure is from before the adapters. */
    struct ggml_cgraph *graph = shim_graph(context, llama_n_ubatch(context));
    berth_v1_DeviceMemory **devices = berth_v1_MemoryPlan_mutable_devices(plan, NULL);
    for (size_t i = 0; i < setup->device_count; i++) {
        berth_v1_DeviceMemory_set_compute_bytes(
            devices[i],
            MAX(berth_v1_DeviceMemory_compute_bytes(devices[i]), setup->paper[i].allocated));
    }
    /* A backend may take an operation for many tokens and refuse it for one. */
    list_unsupported(setup, graph, plan, spec->arena);
    list_unsupported(setup, shim_graph(context, 1), plan, spec->arena);
}

static void add_cache(void *sum, ggml_backend_buffer_type_t type, size_t weights, size_t cache,
                      size_t compute)
{
    *(uint64_t *)sum += cache;
}

/* A sliding window or a recurrent state does not grow with the rest, so the start is measured. */
static bool measure_elastic(const Setup *setup, berth_v1_DeviceMemory *cpu, berth_error *error)
{
    struct llama_context *first =
        setup_new_context(setup, MIN(setup->context.n_ctx, FIRST_CPU_CACHE_TOKENS), error);
    if (first) {
        uint64_t bytes = 0;
        shim_visit_buffers(first, add_cache, &bytes);
        if (setup->draft) {
            shim_visit_buffers(setup->draft_context, add_cache, &bytes);
        }
        berth_v1_DeviceMemory_set_elastic_bytes(cpu,
                                                berth_v1_DeviceMemory_cache_bytes(cpu) - bytes);
        llama_free(first);
    }
    return first != NULL;
}

static bool measure(Setup *setup, const Spec *spec, struct llama_context *context,
                    berth_v1_MemoryPlan *plan, berth_error *error)
{
    if (!plan_measure(setup, spec, context, plan, error)) {
        return false;
    }
    if (!setup->device_count) {
        return measure_elastic(setup, berth_v1_MemoryPlan_mutable_devices(plan, NULL)[0], error);
    }
    berth_v1_MemoryPlan_set_estimate(plan, berth_v1_LoadOptions_described_runtime(spec->options));
    try_graphs(setup, spec, context, plan);
    return true;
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
    if (context && measure(&setup, &spec, context, plan, &error)) {
        berth_reply_with(reply, result, spec.arena);
    } else {
        berth_reply_error(reply, &error);
    }
    llama_free(context);
    setup_close(&setup);
    spec_free(&spec);
}

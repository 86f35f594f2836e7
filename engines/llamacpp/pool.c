#include "pool.h"

#include "backend.h"
#include "shim.h"

#include <stdlib.h>
#include <sys/param.h>
#include <uv.h>

static struct llama_context *new_context(const Pool *pool, uint32_t size, berth_error *error)
{
    struct llama_context *context = setup_new_context(pool->setup, size, error);
    float *scales = berth_alloc(pool->adapter_count, sizeof *scales);
    for (size_t i = 0; i < pool->adapter_count; i++) {
        scales[i] = 1;
    }
    if (context && pool->adapter_count) {
        llama_set_adapters_lora(context, pool->adapters, pool->adapter_count, scales);
    }
    free(scales);
    return context;
}

static void weigh(void *owner, ggml_backend_buffer_type_t type, size_t weights, size_t cells,
                  size_t compute)
{
    Pool *pool = owner;
    pool->bytes_per_cell += cells / pool->size;
    pool->mapped_bytes += ggml_backend_buft_is_host(type) ? weights : 0;
}

bool pool_open(Pool *pool, const Setup *setup, const Spec *spec, berth_error *error)
{
    uint32_t most = setup->context.n_ctx;
    *pool = (Pool){
        .setup = setup,
        .adapters = berth_alloc(spec->adapter_count, sizeof(void *)),
        .first_size = setup->device_count ? most : MIN(most, FIRST_CPU_CACHE_TOKENS),
    };
    /* The model frees its adapters. */
    for (size_t i = 0; i < spec->adapter_count; i++) {
        pool->adapters[pool->adapter_count++] =
            llama_adapter_lora_init(setup->model, spec->adapters[i]);
        if (!pool->adapters[i]) {
            return BERTH_FAIL(error, BAD_MODEL, "%s: %s", spec->adapters[i], backend_cause());
        }
    }
    pool->size = pool->first_size;
    pool->context = new_context(pool, pool->size, error);
    if (pool->context) {
        shim_visit_buffers(pool->context, weigh, pool);
    }
    return pool->context != NULL;
}

void pool_close(Pool *pool)
{
    llama_free(pool->context);
    free(pool->adapters);
}

/* On failure the old context stays. */
static bool move_to(Pool *pool, uint32_t size)
{
    berth_error error;
    struct llama_context *context = new_context(pool, size, &error);
    size_t bytes = context ? llama_state_get_size(pool->context) : 0;
    uint8_t *state = context ? malloc(bytes) : NULL;
    bool moved = state && llama_state_get_data(pool->context, state, bytes) &&
                 llama_state_set_data(context, state, bytes);
    free(state);
    llama_free(moved ? pool->context : context);
    if (moved) {
        pool->context = context;
        pool->size = size;
    }
    return moved;
}

static void start_afresh(Pool *pool, uint32_t size)
{
    berth_error error;
    llama_free(pool->context);
    pool->context = new_context(pool, size, &error);
    if (!pool->context) {
        GGML_ABORT("%s", error.message);
    }
    pool->size = size;
}

uint64_t pool_spare_memory(const Pool *pool)
{
    /* Mapped weights count as free memory, but must not be squeezed out. */
    uint64_t available = uv_get_available_memory();
    return available - MIN(available, pool->mapped_bytes);
}

Growth pool_grow(Pool *pool)
{
    uint32_t size = MIN(2 * pool->size, pool->setup->context.n_ctx);
    uint64_t spare = size > pool->size ? pool_spare_memory(pool) : 0;
    if (size == pool->size || spare < pool->bytes_per_cell * (size - pool->size)) {
        return POOL_IS_FULL;
    }
    if (spare >= pool->bytes_per_cell * (size + pool->size) && move_to(pool, size)) {
        return POOL_GREW;
    }
    start_afresh(pool, size);
    return POOL_GREW_EMPTY;
}

void pool_shrink(Pool *pool)
{
    if (pool->size > pool->first_size) {
        start_afresh(pool, pool->first_size);
    }
}

uint64_t pool_grown_bytes(const Pool *pool)
{
    return pool->bytes_per_cell * (pool->size - pool->first_size);
}

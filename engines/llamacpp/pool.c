#include "pool.h"

#include "backend.h"
#include "shim.h"

#include <stdlib.h>
#include <sys/param.h>

static void weigh(void *owner, ggml_backend_buffer_type_t type, size_t weights, size_t cells,
                  size_t compute)
{
    Pool *pool = owner;
    pool->bytes += cells;
    pool->mapped_bytes += ggml_backend_buft_is_host(type) ? weights : 0;
}

static void adopt(Pool *pool, struct llama_context *context, uint32_t size)
{
    pool->context = context;
    pool->size = size;
    pool->bytes = pool->mapped_bytes = 0;
    shim_visit_buffers(context, weigh, pool);
    pool->bytes_per_cell = pool->bytes / size;
}

bool pool_open(Pool *pool, const Setup *setup, berth_error *error)
{
    uint32_t most = setup->context.n_ctx;
    *pool = (Pool){
        .setup = setup,
        .first_size = setup->device_count ? most : MIN(most, FIRST_CPU_CACHE_TOKENS),
    };
    struct llama_context *context = setup_new_context(setup, pool->first_size, error);
    if (context) {
        adopt(pool, context, pool->first_size);
        pool->first_bytes = pool->bytes;
    }
    return context != NULL;
}

void pool_close(Pool *pool)
{
    llama_free(pool->context);
}

/* On failure the old context stays. */
static bool move_to(Pool *pool, uint32_t size)
{
    berth_error error;
    struct llama_context *context = setup_new_context(pool->setup, size, &error);
    size_t bytes = context ? llama_state_get_size(pool->context) : 0;
    uint8_t *state = context ? malloc(bytes) : NULL;
    bool moved = state && llama_state_get_data(pool->context, state, bytes) &&
                 llama_state_set_data(context, state, bytes);
    free(state);
    llama_free(moved ? pool->context : context);
    if (moved) {
        adopt(pool, context, size);
    }
    return moved;
}

static void start_afresh(Pool *pool, uint32_t size)
{
    berth_error error;
    llama_free(pool->context);
    struct llama_context *context = setup_new_context(pool->setup, size, &error);
    if (!context) {
        GGML_ABORT("%s", error.message);
    }
    adopt(pool, context, size);
}

uint64_t pool_spare_memory(const Pool *pool)
{
    /* Mapped weights count as free memory, but must not be squeezed out. */
    uint64_t available = backend_memory().free;
    return available - MIN(available, pool->mapped_bytes);
}

Growth pool_grow(Pool *pool)
{
    uint32_t wanted = MIN(2 * pool->size, pool->setup->context.n_ctx);
    uint64_t spare = wanted > pool->size ? pool_spare_memory(pool) : 0;
    uint64_t affordable = spare / MAX(pool->bytes_per_cell, 1) / CACHE_STEP * CACHE_STEP;
    uint32_t size = (uint32_t)MIN(wanted, pool->size + affordable);
    if (size == pool->size) {
        return POOL_IS_FULL;
    }
    if (spare >= pool->bytes_per_cell * (size + pool->size) && move_to(pool, size)) {
        return POOL_GREW;
    }
    start_afresh(pool, size);
    return POOL_GREW_EMPTY;
}

void pool_expect(Pool *pool, size_t cells)
{
    if (cells < pool->size) {
        return;
    }
    for (uint32_t sequence = 0; sequence < pool->setup->context.n_seq_max; sequence++) {
        if (llama_memory_seq_pos_max(llama_get_memory(pool->context), (llama_seq_id)sequence) >=
            0) {
            return;
        }
    }
    /* Every cell is a new page that the first token waits for, so this is no doubling. */
    uint32_t size =
        (uint32_t)MIN(roundup(cells + BATCH_TOKENS, CACHE_STEP), pool->setup->context.n_ctx);
    if (size > pool->size &&
        pool_spare_memory(pool) >= pool->bytes_per_cell * (size - pool->size)) {
        start_afresh(pool, size);
    }
}

void pool_shrink(Pool *pool)
{
    if (pool->size > pool->first_size) {
        start_afresh(pool, pool->first_size);
    }
}

uint64_t pool_grown_bytes(const Pool *pool)
{
    return pool->bytes - pool->first_bytes;
}

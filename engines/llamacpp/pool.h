/* llama.cpp's context: one pool of cells for all sequences. On a GPU it has its full size from the
 * start, as the gate promised. On the CPU it starts small, and grows as it is needed. */
#pragma once

#include "setup.h"

typedef struct {
    const Setup *setup;
    struct llama_context *context;
    uint32_t size;
    uint32_t first_size;
    uint64_t bytes;
    uint64_t first_bytes;
    uint64_t bytes_per_cell; /* At most: a sliding window or a recurrent state does not grow. */
    uint64_t mapped_bytes;
} Pool;

/* Close it even if this fails. */
bool pool_open(Pool *pool, const Setup *setup, berth_error *error);
void pool_close(Pool *pool);

typedef enum {
    POOL_IS_FULL,
    POOL_GREW,
    POOL_GREW_EMPTY, /* There was no memory for the old beside the new, so its content is gone. */
} Growth;
Growth pool_grow(Pool *pool);

/* If it is empty, it grows to hold so many cells in one go, and with nothing to move. */
void pool_expect(Pool *pool, size_t cells);

/* Back to its first size. It must be empty. */
void pool_shrink(Pool *pool);

uint64_t pool_grown_bytes(const Pool *pool);
/* The system memory that can be taken without harm. */
uint64_t pool_spare_memory(const Pool *pool);

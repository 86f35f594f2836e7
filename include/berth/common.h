/* Types that the public API and the engine ABI share. */
#ifndef BERTH_COMMON_H
#define BERTH_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BERTH_EXPORT __attribute__((visibility("default")))

/* Borrowed memory: valid until the call that passed it returns. */
typedef struct berth_bytes {
    const void *data;
    size_t size;
} berth_bytes;

#define BERTH_ERROR_MESSAGE_SIZE 2048

/* Filled by a call that fails, and untouched by one that succeeds. */
typedef struct berth_error {
    int32_t code; /* A berth.v1.ErrorCode. */
    char message[BERTH_ERROR_MESSAGE_SIZE];
} berth_error;

#endif

/* Reads /proc and /sys. What is missing or unreadable reads as empty. */
#pragma once

#include "base/list.h"

#include <berth/codec.h>

typedef struct {
    const char *root; /* Goes before every path: "" but in tests. */
    upb_Arena *arena; /* Holds every result. */
} Kernel;

const char *kernel_path(Kernel kernel, const char *folder, const char *name);
bool kernel_has(Kernel kernel, const char *folder, const char *name);
/* Without the last newline. */
char *kernel_text(Kernel kernel, const char *folder, const char *name);
/* The number that a file starts with, or `otherwise`. */
uint64_t kernel_number(Kernel kernel, const char *folder, const char *name, uint64_t otherwise);

/* Decimal or 0x hexadecimal. Anything else, such as "max" or "-1", gives `otherwise`. */
uint64_t number_or(const char *text, uint64_t otherwise);
/* What follows `key` on the first line of the form "key value" or "key: value". */
const char *value_of(const char *lines, const char *key, upb_Arena *arena);
/* In a list with spaces or commas between its words. */
bool has_word(const char *words, const char *word);

/* Counters are read one after another, so a part can come out larger than its whole. */
static inline uint64_t remaining(uint64_t whole, uint64_t part)
{
    return whole > part ? whole - part : 0;
}

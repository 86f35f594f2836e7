/* A growing array of pointers that keeps their order. All zeros is an empty list. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

typedef struct {
    void **items;
    size_t count;
    size_t capacity;
} List;

void list_add(List *list, void *item);
void list_insert(List *list, size_t at, void *item);
/* Returns whether the item was there. */
bool list_remove(List *list, const void *item);
void *list_take(List *list, size_t at);
/* Frees the array, not the items. */
void list_free(List *list);

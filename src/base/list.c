#include "base/list.h"

#include <berth/codec.h>
#include <stdlib.h>
#include <string.h>

void list_insert(List *list, size_t at, void *item)
{
    if (list->count == list->capacity) {
        list->capacity = (2 * list->capacity) + 4;
        list->items = berth_realloc(list->items, list->capacity, sizeof(void *));
    }
    memmove(list->items + at + 1, list->items + at, (list->count - at) * sizeof(void *));
    list->items[at] = item;
    list->count++;
}

void list_add(List *list, void *item)
{
    list_insert(list, list->count, item);
}

void *list_take(List *list, size_t at)
{
    void *item = list->items[at];
    list->count--;
    memmove(list->items + at, list->items + at + 1, (list->count - at) * sizeof(void *));
    return item;
}

bool list_remove(List *list, const void *item)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i] == item) {
            list_take(list, i);
            return true;
        }
    }
    return false;
}

void list_free(List *list)
{
    free(list->items);
    *list = (List){0};
}

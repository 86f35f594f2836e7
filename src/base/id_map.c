#include "base/id_map.h"

static uint64_t id_of(const void *item)
{
    return *(const uint64_t *)item;
}

/* The position of the first item whose id is not below `id`. */
static size_t position(const List *map, uint64_t id)
{
    size_t low = 0;
    size_t high = map->count;
    while (low < high) {
        size_t middle = low + ((high - low) / 2);
        if (id_of(map->items[middle]) < id) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

void id_map_add(List *map, void *item)
{
    list_insert(map, position(map, id_of(item)), item);
}

void *id_map_find(const List *map, uint64_t id)
{
    size_t at = position(map, id);
    return at < map->count && id_of(map->items[at]) == id ? map->items[at] : NULL;
}

void id_map_remove(List *map, uint64_t id)
{
    list_take(map, position(map, id));
}

/* Items by number, for structs whose first field is a uint64_t id. It is a List in id order. */
#pragma once

#include "base/list.h"

#include <stdint.h>

void id_map_add(List *map, void *item);
void *id_map_find(const List *map, uint64_t id);
void id_map_remove(List *map, uint64_t id);

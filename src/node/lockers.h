/* Keeps engines' prompt caches while their models are not loaded: one file for each model and
 * shape of cache, in memory unless the owner allows the disk. What is in it is the engine's affair.
 * A locker that a load has is never dropped, and that load answers for its memory. */
#pragma once

#include "base/schema.h"
#include "plugin/registry.h"

typedef struct Locker Locker;

/* All zeros keeps nothing. */
typedef struct {
    List all; /* The least recently used first. */
    uint64_t most_in_memory;
    uint64_t most_on_disk;
} Lockers;

void lockers_configure(Lockers *lockers, const berth_v1_Settings *settings, uint64_t total_memory);
/* Files on disk stay. */
void lockers_free(Lockers *lockers);

/* Finds or makes the locker for a load, and names it in the load's options. NULL if there is to be
 * none. First it makes those in memory fit into `room`, this one last. */
Locker *lockers_take(Lockers *lockers, const Engine *engine, berth_v1_ModelSpec *spec,
                     uint64_t room, upb_Arena *arena);
/* `locker` may be NULL, in both. */
void lockers_release(Lockers *lockers, Locker *locker);
bool locker_is_on_disk(const Locker *locker);

/* The memory in those that no load has. */
uint64_t lockers_idle_bytes(const Lockers *lockers);
/* Brings that down to `bytes`, and returns whether any had to go. */
bool lockers_yield(Lockers *lockers, uint64_t bytes);
/* Drops those whose files have changed or gone, and what is beyond the bounds. */
void lockers_tidy(Lockers *lockers);

/* The engines that a node knows, usable or not. It belongs to one thread. */
#pragma once

#include "base/list.h"
#include "plugin/plugin.h"

typedef struct {
    upb_Arena *arena;
    berth_v1_EngineInfo *info;
    const char *source;
    Plugin *plugin; /* NULL where the engine runs only in workers. */
    size_t users;   /* Whoever keeps a pointer to the engine counts itself here. */
} Engine;

/* All zeros is an empty registry. */
typedef struct {
    List engines; /* Usable ones by priority, then name; after them, those with a problem. */
} Registry;

/* Takes over `plugin`. Fails with the engine's problem, if it has one or is outranked by another
 * of its name; it is listed all the same, so that users can see why. */
bool registry_add(Registry *registry, const char *source, const berth_v1_EngineInfo *info,
                  Plugin *plugin, berth_error *error);

/* Fails with `busy`. An engine that this one outranked becomes usable. */
bool registry_remove(Registry *registry, Engine *engine, berth_error *error);

void registry_clear(Registry *registry);

Engine *registry_find_source(const Registry *registry, const char *source);
/* Among the usable engines. */
Engine *registry_find(const Registry *registry, upb_StringView name);

/* Fails with the engine's problem. */
bool engine_is_usable(const Engine *engine, berth_error *error);

/* Each engine's description, in an array in the arena. */
const berth_v1_EngineInfo *const *registry_describe(const Registry *registry, size_t *count,
                                                    upb_Arena *arena);

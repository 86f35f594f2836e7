/* Brings engines into a registry: from files, from folders, and from this binary. */
#pragma once

#include "plugin/registry.h"

/* Describes the engine at `source` without loading it into this process. It blocks. */
typedef berth_v1_EngineInfo *(*DescribeElsewhere)(const char *source, berth_bytes check_request,
                                                  upb_Arena *arena);

typedef struct {
    Registry *registry;
    DescribeElsewhere elsewhere; /* NULL: engines run in this process. */
} Loader;

/* A file fails with its engine's problem. A folder fails only if it cannot be read: its plugins'
 * problems are listed in the registry, and logged unless the engine merely declined.
 * A file that is loaded already changes nothing. */
bool loader_load(const Loader *loader, const char *path, berth_error *error);

/* One line, unless the engine merely declined. */
void loader_log_problem(const berth_error *problem);

/* Undoes loader_load() of a file. Fails with `not_found` or `busy`. */
bool loader_unload(const Loader *loader, const char *path, berth_error *error);

/* The engines that came with Berth: the static list, or else the install's plugin folder. */
void loader_load_shipped(const Loader *loader);

/* An engine that the program itself defines. It always runs in this process. */
bool loader_register(const Loader *loader, const berth_engine *descriptor, berth_error *error);

/* The encoded berth.v1.CheckRequest for this machine. */
berth_bytes check_request_here(bool list_devices, upb_Arena *arena);

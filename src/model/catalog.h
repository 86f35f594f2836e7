/* Every model that a node can name: those in the store, and those in the user's own folders.
 *
 * A catalog belongs to one thread. Its calls read the file system, but never a model's content.
 * The models that it returns have absolute paths, and are copies in the caller's arena. */
#pragma once

#include "base/list.h"

#include <berth/codec.h>

typedef struct Catalog Catalog;

/* Fails if one of `folders` is not a folder. */
Catalog *catalog_open(const upb_StringView *folders, size_t count, berth_error *error);
void catalog_close(Catalog *catalog);

/* From now on, a file in the user's folders with this extension is a model. */
void catalog_add_format(Catalog *catalog, upb_StringView format);

/* Adds each berth_v1_Model to `models`, by name. Always reads the folders again. */
void catalog_list(Catalog *catalog, upb_Arena *arena, List *models);

/* Fails with `model_not_found`. A model that is found may still have a `problem`. Quick where the
 * model is known and its files have not changed. `name` is never taken as a path. */
berth_v1_Model *catalog_find(Catalog *catalog, upb_StringView name, upb_Arena *arena,
                             berth_error *error);

/* The same among the models of the last look, for a name that is likely to be another node's. */
berth_v1_Model *catalog_find_known(Catalog *catalog, upb_StringView name, upb_Arena *arena,
                                   berth_error *error);

/* Goes up whenever the models may have changed. It does not see a new file in a subfolder. */
uint64_t catalog_revision(Catalog *catalog);

/* Adds one file (with its other shards) that the user named by its path, and returns the name to
 * find it by, which then hides any other model of that name. */
const char *catalog_add_file(Catalog *catalog, const char *path, upb_Arena *arena,
                             berth_error *error);

/* The models that Berth keeps under BERTH_HOME/models: one folder each, with a manifest.json. */
#pragma once

#include "model/entry.h"

/* Absolute. It may not exist yet. */
const char *store_root(upb_Arena *arena);

/* Fails with `invalid_request` unless a stored model can have this name. */
bool store_check_name(const char *name, upb_Arena *arena, berth_error *error);

/* Whether `text` is UTF-8 with no control characters. */
bool is_printable(const char *text);

/* Whether `path` stays inside the folder that it is relative to. */
bool path_stays_inside(upb_StringView path);

/* The places of the model with a checked name. */
typedef struct {
    const char *name;
    const char *folder;
    const char *manifest;
    const char *work; /* A pull's unfinished files. */
    const char *lock;
} StorePlace;
StorePlace store_place(const char *name, upb_Arena *arena);

/* NULL if nothing is stored there. A manifest that cannot be read gives an entry with a problem
 * and with no source. */
Entry *store_read(const StorePlace *place, upb_Arena *arena);

/* Adds every stored model's Entry. */
void store_scan(upb_Arena *arena, List *entries);

/* Writes the manifest, at once or not at all. The model's paths are relative to its folder. */
bool store_write(const StorePlace *place, berth_v1_Model *model, upb_Arena *arena,
                 berth_error *error);

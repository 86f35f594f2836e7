/* Changes to a stored model's folder. The caller holds the model's lock. */
#pragma once

#include "model/store.h"

/* A finished file in the model's work folder. */
typedef struct {
    const char *path;
    const char *name; /* To store it under. */
    const char *sha256;
    int32_t role;
} NewFile;

/* Makes `files` the model, in one step for any reader, and clears away what they replace. */
bool stow_model(const StorePlace *place, const List *files, upb_StringView format,
                berth_v1_ModelSource *source, upb_Arena *arena, berth_error *error);

/* Fails, and removes nothing, if the folder holds anything that Berth did not put there. */
bool stow_remove(const StorePlace *place, upb_Arena *arena, berth_error *error);

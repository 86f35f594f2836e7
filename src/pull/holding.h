/* A model as one peer offers it. */
#pragma once

#include <berth/codec.h>

typedef struct {
    const char *node;
    const berth_v1_Model *model;
} Holding;

/* Fails with `bad_model` unless the model matches its digest, and is safe to store. */
bool holding_check(const Holding *holding, upb_Arena *arena, berth_error *error);

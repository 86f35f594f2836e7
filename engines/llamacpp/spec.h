/* A berth.v1.ModelSpec, taken apart. */
#pragma once

#include <berth/codec.h>

typedef struct {
    upb_Arena *arena;
    const berth_v1_LoadOptions *options;
    const char **shards;
    size_t shard_count;
    const char *projector; /* NULL if there is none. */
    const char **adapters;
    size_t adapter_count;
} Spec;

/* Call spec_free() afterwards, whatever the result. */
bool spec_read(Spec *spec, berth_bytes bytes, berth_error *error);
/* The draft model, on the same devices. It lives in the arena of `spec`, and is not freed. */
bool spec_of_draft(const Spec *spec, Spec *draft, berth_error *error);
void spec_free(Spec *spec);

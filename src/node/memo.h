/* Engines' replies to `inspect` and `plan`, so that each is asked for once. All zeros is empty. */
#pragma once

#include "plugin/registry.h"

typedef struct {
    List entries; /* The least recently used first. */
} Memo;

/* A reply depends on the engine, its version, the files and the options, devices included.
 * `options` is NULL for an inspection. */
berth_bytes memo_key(const Engine *engine, const berth_v1_Model *model,
                     const berth_v1_LoadOptions *options, upb_Arena *arena);

/* The reply lasts until the next memo_put() or memo_forget_failures(). */
const berth_v1_Reply *memo_find(Memo *memo, berth_bytes key);
void memo_put(Memo *memo, berth_bytes key, const berth_v1_Reply *reply);

/* A failure may be gone by the next request: a file's permissions, a worker that was killed. */
void memo_forget_failures(Memo *memo);
void memo_free(Memo *memo);

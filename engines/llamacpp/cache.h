/* The record of which tokens are already computed, and where. It belongs to the decode thread.
 *
 * A slot is one sequence in the pool. Slots share the cells of a common prefix, and take only the
 * room that they use. One that no choice owns is idle, and keeps its tokens for whoever continues
 * them. Attention pays for every cell in the pool, its own or not, so idle slots move to the shelf
 * when their room is needed, and when a stream has the model to itself. */
#pragma once

#include "pool.h"
#include "shelf.h"

typedef struct Slot {
    llama_seq_id id;
    Content content;
    bool owned;
    size_t borrowed; /* Leading tokens whose cells a running stream held first. */
    uint64_t last_used;
} Slot;

typedef struct {
    Pool pool;
    Shelf shelf;
    Slot *slots;
    size_t slot_count;
    size_t owned;
    uint64_t clock;
    size_t idle_cells; /* In the slot that was released last. */
    bool has_changed;  /* In which prompts it holds. Its reader clears this. */
} Cache;

/* Close it even if this fails. */
bool cache_open(Cache *cache, const Setup *setup, berth_error *error);
void cache_close(Cache *cache);

typedef struct {
    Slot *slot; /* NULL if nothing matches. */
    size_t length;
} Match;

/* The longest start of `tokens` that the pool holds. It is never all of them, since the last must
 * be decoded for its logits. */
Match cache_match(const Cache *cache, upb_StringView scope, const Tokens *tokens);

/* A slot that holds as long a start of `tokens` as can be had. There must be one that is idle. */
Slot *cache_claim(Cache *cache, const berth_v1_Request *request, const Tokens *tokens);
void cache_release(Cache *cache, Slot *slot);
/* For a slot whose cells may not match its record. */
void cache_wipe(Cache *cache, Slot *slot);

/* Takes back what was decoded beyond the slot's record. */
void cache_drop_excess(Cache *cache, Slot *slot);

bool cache_is_recurrent(const Cache *cache);
/* False for a model with a sliding window or a recurrent state. Such a model can go on only from
 * the end of what a slot holds, or from a point at which it was saved. */
bool cache_can_rewind(const Cache *cache);
/* For such a model: the longest start of `tokens` that is anywhere, usable or not. */
size_t cache_find_fork(const Cache *cache, upb_StringView scope, const Tokens *tokens);
void cache_checkpoint(Cache *cache, Slot *slot);

/* Shelves an idle slot, or else grows the pool. False if neither is possible. */
bool cache_make_room(Cache *cache);

/* A small step of work that makes the next request start sooner. False if there is none left. */
bool cache_use_idle_time(Cache *cache);

/* Before the unload: leaves the next load the latest conversations, as many as a short time allows.
 */
void cache_save(Cache *cache);

/* Drops all that no stream owns and, if that is everything, shrinks the pool. */
void cache_trim(Cache *cache);

/* Adds the label of each prompt that it holds. They borrow from the cache. */
void cache_list_labels(const Cache *cache, berth_v1_ModelReport *report, upb_Arena *arena);

/* That it can keep, while memory is not short. */
uint64_t cache_most_tokens(const Cache *cache);
uint64_t cache_idle_tokens(const Cache *cache);
uint64_t cache_elastic_bytes(const Cache *cache);

/* llama.cpp's context, and the record of which tokens each of its sequences holds.
 *
 * All sequences share one pool of cells, so a common prefix is stored once, and a stream takes
 * only the room that it really uses. A slot that no choice owns is idle: it keeps its tokens for
 * whoever continues them, until the room is needed. It all belongs to the decode thread. */
#pragma once

#include "setup.h"
#include "tokens.h"

typedef struct Slot {
    llama_seq_id id;
    Tokens tokens;
    berth_buffer scope;
    bool owned;
    size_t borrowed; /* Leading tokens whose cells a running stream held first. */
    uint64_t last_used;
} Slot;

typedef struct {
    const Setup *setup;
    struct llama_adapter_lora **adapters;
    size_t adapter_count;

    struct llama_context *context;
    uint32_t size; /* In cells. On the CPU it grows to the setup's. */
    uint32_t first_size;
    uint64_t bytes_per_cell;
    uint64_t mapped_bytes;
    Slot *slots;
    size_t slot_count;
    uint64_t clock;
} Cache;

/* Close it even if this fails. */
bool cache_open(Cache *cache, const Setup *setup, const Spec *spec, berth_error *error);
void cache_close(Cache *cache);

typedef struct {
    Slot *slot; /* NULL if nothing matches. */
    size_t length;
} Match;

/* The longest start of `tokens` that need not be computed again. It is never all of them, since
 * the last must be decoded for its logits. */
Match cache_match(const Cache *cache, upb_StringView scope, const Tokens *tokens);

/* A slot that holds just the match. NULL if all are owned. */
Slot *cache_claim(Cache *cache, upb_StringView scope, Match match);
void cache_release(Cache *cache, Slot *slot);
/* For a slot whose cells may not match its record. */
void cache_wipe(Cache *cache, Slot *slot);

/* Grows the pool or drops an idle slot. False if neither is possible. */
bool cache_make_room(Cache *cache);

/* Drops every idle slot and, if that is all of them, shrinks the pool. */
void cache_trim(Cache *cache);

uint64_t cache_idle_tokens(const Cache *cache);
uint64_t cache_grown_bytes(const Cache *cache);

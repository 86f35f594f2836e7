#include "cache.h"

#include "backend.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    /* Others' cells that a stream alone puts up with. llama.cpp pads attention to 256 anyway. */
    HARMLESS_CELLS = 128,
    /* Computing a token takes at least as long as copying so many. */
    COPIES_PER_TOKEN = 32,
};

bool cache_open(Cache *cache, const Setup *setup, berth_error *error)
{
    cache->slot_count = setup->context.n_seq_max;
    cache->slots = berth_alloc(cache->slot_count, sizeof(Slot));
    for (size_t i = 0; i < cache->slot_count; i++) {
        cache->slots[i].id = (llama_seq_id)i;
    }
    return pool_open(&cache->pool, setup, error);
}

void cache_close(Cache *cache)
{
    for (size_t i = 0; i < cache->slot_count; i++) {
        content_free(&cache->slots[i].content);
    }
    free(cache->slots);
    shelf_close(&cache->shelf);
    pool_close(&cache->pool);
}

static llama_memory_t memory_of(const Cache *cache)
{
    return llama_get_memory(cache->pool.context);
}

static size_t length_of(const Content *content)
{
    return tokens_count(&content->tokens);
}

bool cache_is_recurrent(const Cache *cache)
{
    const struct llama_model *model = cache->pool.setup->model;
    return llama_model_is_recurrent(model) || llama_model_is_hybrid(model);
}

/* How many of the first `most` of `tokens` the content can stand in for. A recurrent state sums up
 * all that came before, and a sliding window forgets the distant past, so such models cannot go
 * back to just any earlier token. */
static size_t usable_length(const Cache *cache, const Content *content, const Tokens *tokens,
                            size_t most)
{
    size_t length = MIN(tokens_shared(&content->tokens, tokens), most);
    llama_pos window = llama_model_n_swa(cache->pool.setup->model);
    bool can_rewind = !cache_is_recurrent(cache) &&
                      (content->oldest == 0 || content->oldest <= (llama_pos)length - window);
    return length == length_of(content) || can_rewind ? length : 0;
}

static const Content *current_content(const Cache *cache, Slot *slot)
{
    slot->content.oldest = llama_memory_seq_pos_min(memory_of(cache), slot->id);
    return &slot->content;
}

Match cache_match(const Cache *cache, upb_StringView scope, const Tokens *tokens)
{
    Match best = {0};
    for (size_t i = 0; i < cache->slot_count; i++) {
        Slot *slot = &cache->slots[i];
        if (!content_is_in(&slot->content, scope)) {
            continue;
        }
        size_t length =
            usable_length(cache, current_content(cache, slot), tokens, tokens_count(tokens) - 1);
        bool continues = !slot->owned && length == length_of(&slot->content);
        if (length > best.length || (length && length == best.length && continues)) {
            best = (Match){slot, length};
        }
    }
    return best;
}

static Parcel *match_shelf(const Cache *cache, upb_StringView scope, const Tokens *tokens,
                           size_t *length)
{
    Parcel *best = NULL;
    *length = 0;
    for (Parcel *parcel = cache->shelf.newest; parcel; parcel = parcel->next) {
        size_t usable =
            content_is_in(&parcel->content, scope)
                ? usable_length(cache, &parcel->content, tokens, tokens_count(tokens) - 1)
                : 0;
        if (usable > *length) {
            best = parcel;
            *length = usable;
        }
    }
    return best;
}

static void keep_start(Cache *cache, Slot *slot, size_t length)
{
    if (length < length_of(&slot->content) || !length) {
        llama_memory_seq_rm(memory_of(cache), slot->id, length ? (llama_pos)length : -1, -1);
        tokens_keep(&slot->content.tokens, length);
    }
}

void cache_wipe(Cache *cache, Slot *slot)
{
    keep_start(cache, slot, 0);
    cache->has_changed = true;
    slot->borrowed = 0;
    slot->last_used = 0;
}

static bool covers(const Cache *cache, const Content *whole, const Content *part)
{
    return content_is_in(whole, (upb_StringView){part->scope.data, part->scope.size}) &&
           usable_length(cache, whole, &part->tokens, SIZE_MAX) == length_of(part);
}

/* Returns whether the shelf has the slot's tokens now. */
static bool copy_to_shelf(Cache *cache, Slot *slot)
{
    const Content *content = current_content(cache, slot);
    for (Parcel *parcel = cache->shelf.newest, *next; parcel; parcel = next) {
        next = parcel->next;
        if (covers(cache, &parcel->content, content)) {
            return true;
        }
        if (covers(cache, content, &parcel->content)) {
            shelf_drop(&cache->shelf, parcel);
        }
    }
    /* Half, so that a cache of past work never takes the last of the memory. */
    return shelf_put(&cache->shelf, cache->pool.context, slot->id, content,
                     pool_spare_memory(&cache->pool) / 2);
}

static void shelve(Cache *cache, Slot *slot)
{
    if (length_of(&slot->content)) {
        copy_to_shelf(cache, slot);
        cache_wipe(cache, slot);
    }
}

/* An empty slot counts as the oldest. */
static Slot *oldest_idle(const Cache *cache, bool even_empty)
{
    Slot *oldest = NULL;
    for (size_t i = 0; i < cache->slot_count; i++) {
        Slot *slot = &cache->slots[i];
        if (!slot->owned && (even_empty || length_of(&slot->content)) &&
            (!oldest || slot->last_used < oldest->last_used)) {
            oldest = slot;
        }
    }
    return oldest;
}

/* Whether little is lost if the slot forgets all but the match. A prompt that comes again loses
 * its earlier answer, and in return finds the same cells, and so the same arithmetic. */
static bool can_take_over(Match match, const Tokens *tokens)
{
    size_t held = match.slot ? length_of(&match.slot->content) : 0;
    return match.slot && !match.slot->owned &&
           (COPIES_PER_TOKEN * (held - match.length) <= held ||
            match.length + 1 == tokens_count(tokens));
}

/* Leaves a stream that runs alone with nothing but its own cells, at the start of the pool. */
static void clear_the_way(Cache *cache, Match match, const Tokens *tokens)
{
    size_t others = 0;
    for (size_t i = 0; i < cache->slot_count; i++) {
        const Slot *slot = &cache->slots[i];
        size_t shared = MIN(tokens_shared(&slot->content.tokens, tokens), match.length);
        others += slot == match.slot ? 0 : length_of(&slot->content) - shared;
    }
    size_t tail = match.slot && !can_take_over(match, tokens)
                      ? length_of(&match.slot->content) - match.length
                      : 0;
    if (others + tail <= HARMLESS_CELLS) {
        return;
    }
    for (size_t i = 0; i < cache->slot_count; i++) {
        if (&cache->slots[i] != match.slot) {
            shelve(cache, &cache->slots[i]);
        }
    }
    /* Cells that lay among many others come back from the shelf in one piece. */
    bool is_scattered = others > MAX(HARMLESS_CELLS, match.length / 4);
    bool is_shelved = match.slot && (tail || is_scattered) && copy_to_shelf(cache, match.slot);
    if (is_shelved && is_scattered) {
        cache_wipe(cache, match.slot);
    } else if (match.slot) {
        keep_start(cache, match.slot, match.length);
    }
}

bool cache_make_room(Cache *cache)
{
    Slot *victim = oldest_idle(cache, false);
    if (victim) {
        shelve(cache, victim);
        return true;
    }
    Growth growth = pool_grow(&cache->pool);
    if (growth == POOL_IS_FULL && cache->shelf.newest &&
        cache->pool.size < cache->pool.setup->context.n_ctx) {
        shelf_clear(&cache->shelf);
        growth = pool_grow(&cache->pool);
    }
    for (size_t i = 0; i < cache->slot_count && growth == POOL_GREW_EMPTY; i++) {
        cache_wipe(cache, &cache->slots[i]);
    }
    return growth != POOL_IS_FULL;
}

/* Replaces what the slot holds with the shelf's best, if that is worth the copying. */
static void improve_from_shelf(Cache *cache, Slot *slot, upb_StringView scope, const Tokens *tokens)
{
    size_t had = length_of(&slot->content);
    do {
        /* Looked up each time, since making room changes the shelf. */
        size_t length = 0;
        Parcel *parcel = match_shelf(cache, scope, tokens, &length);
        if (!parcel || length <= had + (length_of(&parcel->content) / COPIES_PER_TOKEN)) {
            return;
        }
        cache_wipe(cache, slot);
        pool_expect(&cache->pool, MAX(length_of(&parcel->content), tokens_count(tokens)));
        backend_begin(true); /* llama.cpp logs a full pool as an error. */
        if (shelf_restore(&cache->shelf, parcel, cache->pool.context, slot->id)) {
            content_copy(&slot->content, &parcel->content, length_of(&parcel->content));
            if (length == length_of(&parcel->content) && cache_can_rewind(cache)) {
                shelf_drop(&cache->shelf, parcel);
            }
            keep_start(cache, slot, length);
            return;
        }
        cache_wipe(cache, slot);
    } while (cache_make_room(cache));
}

static void borrow(Cache *cache, Slot *slot, Match match)
{
    llama_memory_seq_cp(memory_of(cache), match.slot->id, slot->id, 0, (llama_pos)match.length);
    content_copy(&slot->content, &match.slot->content, match.length);
    slot->borrowed = match.slot->owned ? match.length : 0;
}

Slot *cache_claim(Cache *cache, const berth_v1_Request *request, const Tokens *tokens)
{
    upb_StringView scope = berth_v1_Request_cache_scope(request);
    if (!cache->owned) {
        clear_the_way(cache, cache_match(cache, scope, tokens), tokens);
    }
    Match match = cache_match(cache, scope, tokens);
    Slot *slot = can_take_over(match, tokens) ? match.slot : oldest_idle(cache, true);
    slot->borrowed = 0;
    if (slot == match.slot) {
        if (!can_take_over(match, tokens)) {
            copy_to_shelf(cache, slot);
        }
        keep_start(cache, slot, match.length);
    } else {
        shelve(cache, slot);
    }
    if (match.slot && slot != match.slot) {
        borrow(cache, slot, match);
    }
    slot->owned = true;
    cache->owned++;
    slot->content.scope.size = 0;
    berth_buffer_add(&slot->content.scope, scope.data, scope.size);

    improve_from_shelf(cache, slot, scope, tokens);
    /* If the restoring failed, what the pool has is still better than nothing. */
    match = length_of(&slot->content) ? (Match){0} : cache_match(cache, scope, tokens);
    if (match.slot) {
        borrow(cache, slot, match);
    }
    upb_StringView label = berth_v1_Request_cache_label(request);
    slot->content.label.size = 0;
    berth_buffer_add(&slot->content.label, label.data, label.size);
    cache->has_changed = true;
    return slot;
}

bool cache_can_rewind(const Cache *cache)
{
    return !cache_is_recurrent(cache) && !llama_model_n_swa(cache->pool.setup->model);
}

static size_t count_shared(const Content *content, upb_StringView scope, const Tokens *tokens)
{
    return content_is_in(content, scope) ? tokens_shared(&content->tokens, tokens) : 0;
}

size_t cache_find_fork(const Cache *cache, upb_StringView scope, const Tokens *tokens)
{
    size_t fork = 0;
    if (cache_can_rewind(cache)) {
        return 0;
    }
    for (size_t i = 0; i < cache->slot_count; i++) {
        fork = MAX(fork, count_shared(&cache->slots[i].content, scope, tokens));
    }
    for (const Parcel *parcel = cache->shelf.newest; parcel; parcel = parcel->next) {
        fork = MAX(fork, count_shared(&parcel->content, scope, tokens));
    }
    return fork;
}

void cache_checkpoint(Cache *cache, Slot *slot)
{
    copy_to_shelf(cache, slot);
}

void cache_drop_excess(Cache *cache, Slot *slot)
{
    if (cache_is_recurrent(cache)) {
        cache_wipe(cache, slot);
    } else {
        llama_memory_seq_rm(memory_of(cache), slot->id, (llama_pos)length_of(&slot->content), -1);
    }
}

void cache_release(Cache *cache, Slot *slot)
{
    slot->owned = false;
    cache->owned--;
    cache->idle_cells = length_of(&slot->content);
    slot->last_used = length_of(&slot->content) ? ++cache->clock : 0;
}

bool cache_use_idle_time(Cache *cache)
{
    cache->has_changed |= shelf_inherit(&cache->shelf);
    return (cache->idle_cells > HARMLESS_CELLS &&
            shelf_prepare(&cache->shelf, cache->idle_cells * cache->pool.bytes_per_cell)) ||
           shelf_archive_some(&cache->shelf);
}

void cache_save(Cache *cache)
{
    shelf_begin_leaving(&cache->shelf);
    while (shelf_may_linger(&cache->shelf)) {
        Slot *newest = NULL;
        for (Slot *slot = cache->slots; slot < cache->slots + cache->slot_count; slot++) {
            if (!slot->owned && length_of(&slot->content) &&
                (!newest || slot->last_used > newest->last_used)) {
                newest = slot;
            }
        }
        if (newest) {
            shelve(cache, newest);
        } else if (!shelf_archive_some(&cache->shelf)) {
            return;
        }
    }
}

void cache_trim(Cache *cache)
{
    cache->idle_cells = 0;
    shelf_clear(&cache->shelf);
    for (size_t i = 0; i < cache->slot_count; i++) {
        if (!cache->slots[i].owned) {
            cache_wipe(cache, &cache->slots[i]);
        }
    }
    if (!cache->owned) {
        pool_shrink(&cache->pool);
    }
}

static void add_label(const Content *content, berth_v1_ModelReport *report, upb_Arena *arena)
{
    if (content->label.size) {
        berth_v1_ModelReport_add_cache_labels(
            report, (upb_StringView){content->label.data, content->label.size}, arena);
    }
}

void cache_list_labels(const Cache *cache, berth_v1_ModelReport *report, upb_Arena *arena)
{
    for (size_t i = 0; i < cache->slot_count; i++) {
        if (cache->slots[i].owned || length_of(&cache->slots[i].content)) {
            add_label(&cache->slots[i].content, report, arena);
        }
    }
    for (const Parcel *parcel = cache->shelf.newest; parcel; parcel = parcel->next) {
        add_label(&parcel->content, report, arena);
    }
}

uint64_t cache_most_tokens(const Cache *cache)
{
    return cache->pool.size + (shelf_most_bytes() / MAX(cache->pool.bytes_per_cell, 1));
}

uint64_t cache_idle_tokens(const Cache *cache)
{
    uint64_t total = 0;
    for (size_t i = 0; i < cache->slot_count; i++) {
        total += cache->slots[i].owned ? 0 : length_of(&cache->slots[i].content);
    }
    for (const Parcel *parcel = cache->shelf.newest; parcel; parcel = parcel->next) {
        total += length_of(&parcel->content);
    }
    return total;
}

uint64_t cache_elastic_bytes(const Cache *cache)
{
    return pool_grown_bytes(&cache->pool) + shelf_memory(&cache->shelf);
}

#include "cache.h"

#include "backend.h"
#include "shim.h"

#include <stdlib.h>
#include <sys/param.h>
#include <uv.h>

/* The pool grows this far just to keep finished conversations. */
enum { ROOM_FOR_IDLE = 16384 };

static struct llama_context *new_context(const Cache *cache, uint32_t size, berth_error *error)
{
    struct llama_context *context = setup_new_context(cache->setup, size, error);
    float *scales = berth_alloc(cache->adapter_count, sizeof *scales);
    for (size_t i = 0; i < cache->adapter_count; i++) {
        scales[i] = 1;
    }
    if (context && cache->adapter_count) {
        llama_set_adapters_lora(context, cache->adapters, cache->adapter_count, scales);
    }
    free(scales);
    return context;
}

static void weigh(void *owner, ggml_backend_buffer_type_t type, size_t weights, size_t cells,
                  size_t compute)
{
    Cache *cache = owner;
    cache->bytes_per_cell += cells / cache->size;
    cache->mapped_bytes += ggml_backend_buft_is_host(type) ? weights : 0;
}

bool cache_open(Cache *cache, const Setup *setup, const Spec *spec, berth_error *error)
{
    uint32_t most = setup->context.n_ctx;
    *cache = (Cache){
        .setup = setup,
        .adapters = berth_alloc(spec->adapter_count, sizeof(void *)),
        .first_size = setup->device_count ? most : MIN(most, FIRST_CPU_CACHE_TOKENS),
        .slots = berth_alloc(setup->context.n_seq_max, sizeof(Slot)),
        .slot_count = setup->context.n_seq_max,
    };
    for (size_t i = 0; i < cache->slot_count; i++) {
        cache->slots[i].id = (llama_seq_id)i;
    }
    /* The model frees its adapters. */
    for (size_t i = 0; i < spec->adapter_count; i++) {
        cache->adapters[cache->adapter_count++] =
            llama_adapter_lora_init(setup->model, spec->adapters[i]);
        if (!cache->adapters[i]) {
            return BERTH_FAIL(error, BAD_MODEL, "%s: %s", spec->adapters[i], backend_cause());
        }
    }
    cache->size = cache->first_size;
    cache->context = new_context(cache, cache->size, error);
    if (cache->context) {
        shim_visit_buffers(cache->context, weigh, cache);
    }
    return cache->context != NULL;
}

void cache_close(Cache *cache)
{
    for (size_t i = 0; i < cache->slot_count; i++) {
        berth_buffer_free(&cache->slots[i].tokens);
        berth_buffer_free(&cache->slots[i].scope);
    }
    llama_free(cache->context);
    free(cache->slots);
    free(cache->adapters);
}

/* A recurrent state sums up all that came before, and a sliding window forgets the distant past,
 * so such models cannot go back to just any earlier token. */
static bool can_rewind(const Cache *cache, const Slot *slot, size_t length)
{
    const struct llama_model *model = cache->setup->model;
    if (length == tokens_count(&slot->tokens)) {
        return true;
    }
    if (llama_model_is_recurrent(model) || llama_model_is_hybrid(model)) {
        return false;
    }
    llama_pos window = llama_model_n_swa(model);
    llama_pos oldest = llama_memory_seq_pos_min(llama_get_memory(cache->context), slot->id);
    return oldest == 0 || (oldest > 0 && oldest <= (llama_pos)length - window);
}

Match cache_match(const Cache *cache, upb_StringView scope, const Tokens *tokens)
{
    Match best = {0};
    for (size_t i = 0; i < cache->slot_count; i++) {
        Slot *slot = &cache->slots[i];
        if (!upb_StringView_IsEqual(scope, (upb_StringView){slot->scope.data, slot->scope.size})) {
            continue;
        }
        size_t length = MIN(tokens_shared(&slot->tokens, tokens), tokens_count(tokens) - 1);
        bool continues = !slot->owned && length == tokens_count(&slot->tokens);
        if (length && (length > best.length || (length == best.length && continues)) &&
            can_rewind(cache, slot, length)) {
            best = (Match){slot, length};
        }
    }
    return best;
}

void cache_wipe(Cache *cache, Slot *slot)
{
    llama_memory_seq_rm(llama_get_memory(cache->context), slot->id, -1, -1);
    tokens_keep(&slot->tokens, 0);
    slot->last_used = 0;
}

/* An empty slot counts as the oldest. */
static Slot *oldest_idle(const Cache *cache, bool even_empty)
{
    Slot *oldest = NULL;
    for (size_t i = 0; i < cache->slot_count; i++) {
        Slot *slot = &cache->slots[i];
        if (!slot->owned && (even_empty || slot->tokens.size) &&
            (!oldest || slot->last_used < oldest->last_used)) {
            oldest = slot;
        }
    }
    return oldest;
}

Slot *cache_claim(Cache *cache, upb_StringView scope, Match match)
{
    /* An idle slot is taken over if little of it is lost; otherwise it stays, for its own
     * conversation, and only lends its start. */
    size_t held = match.slot ? tokens_count(&match.slot->tokens) : 0;
    bool takes_over = match.slot && !match.slot->owned && 8 * (held - match.length) <= held;
    Slot *slot = takes_over ? match.slot : oldest_idle(cache, true);
    if (!slot) {
        return NULL;
    }
    llama_memory_t memory = llama_get_memory(cache->context);
    if (slot != match.slot) {
        cache_wipe(cache, slot);
    }
    if (match.slot && slot != match.slot) {
        llama_memory_seq_cp(memory, match.slot->id, slot->id, 0, (llama_pos)match.length);
        tokens_add(&slot->tokens, tokens_data(&match.slot->tokens), match.length);
    } else if (match.length < held) {
        llama_memory_seq_rm(memory, slot->id, (llama_pos)match.length, -1);
        tokens_keep(&slot->tokens, match.length);
    }
    slot->borrowed = match.slot && match.slot->owned ? match.length : 0;
    slot->owned = true;
    slot->scope.size = 0;
    berth_buffer_add(&slot->scope, scope.data, scope.size);
    return slot;
}

void cache_release(Cache *cache, Slot *slot)
{
    slot->owned = false;
    slot->last_used = slot->tokens.size ? ++cache->clock : 0;
}

/* Moves every sequence to a pool of another size. On failure the old one stays. */
static bool resize(Cache *cache, uint32_t size)
{
    berth_error error;
    struct llama_context *context = new_context(cache, size, &error);
    size_t bytes = context ? llama_state_get_size(cache->context) : 0;
    uint8_t *state = context ? malloc(bytes) : NULL;
    bool moved = state && llama_state_get_data(cache->context, state, bytes) &&
                 llama_state_set_data(context, state, bytes);
    free(state);
    llama_free(moved ? cache->context : context);
    if (moved) {
        cache->context = context;
        cache->size = size;
    }
    return moved;
}

/* With no room for both pools at once, the old one goes first, and its tokens are computed again.
 */
static bool start_afresh(Cache *cache, uint32_t size)
{
    berth_error error;
    llama_free(cache->context);
    cache->context = new_context(cache, size, &error);
    if (!cache->context) {
        GGML_ABORT("%s", error.message);
    }
    cache->size = size;
    for (size_t i = 0; i < cache->slot_count; i++) {
        cache_wipe(cache, &cache->slots[i]);
        cache->slots[i].borrowed = 0;
    }
    return true;
}

static bool grow(Cache *cache, bool must)
{
    uint32_t size = MIN(2 * cache->size, cache->setup->context.n_ctx);
    /* Mapped weights count as free memory, but must not be squeezed out. */
    uint64_t available = uv_get_available_memory();
    available -= MIN(available, cache->mapped_bytes);
    if (size == cache->size || available < cache->bytes_per_cell * (size - cache->size)) {
        return false;
    }
    bool has_room_to_move = available >= cache->bytes_per_cell * (size + cache->size);
    return (has_room_to_move && resize(cache, size)) || (must && start_afresh(cache, size));
}

bool cache_make_room(Cache *cache)
{
    Slot *victim = oldest_idle(cache, false);
    if ((!victim || cache->size < ROOM_FOR_IDLE) && grow(cache, !victim)) {
        return true;
    }
    if (victim) {
        cache_wipe(cache, victim);
    }
    return victim != NULL;
}

void cache_trim(Cache *cache)
{
    bool in_use = false;
    for (size_t i = 0; i < cache->slot_count; i++) {
        in_use |= cache->slots[i].owned;
        if (!cache->slots[i].owned) {
            cache_wipe(cache, &cache->slots[i]);
        }
    }
    if (!in_use && cache->size > cache->first_size) {
        resize(cache, cache->first_size);
    }
}

uint64_t cache_idle_tokens(const Cache *cache)
{
    uint64_t total = 0;
    for (size_t i = 0; i < cache->slot_count; i++) {
        total += cache->slots[i].owned ? 0 : tokens_count(&cache->slots[i].tokens);
    }
    return total;
}

uint64_t cache_grown_bytes(const Cache *cache)
{
    return cache->bytes_per_cell * (cache->size - cache->first_size);
}

#include "shelf.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <uv.h>

/* Each request compares itself with every parcel. */
enum { MOST_PARCELS = 256, SHARE_OF_MEMORY = 8 };

bool content_is_in(const Content *content, upb_StringView scope)
{
    return upb_StringView_IsEqual(scope,
                                  (upb_StringView){content->scope.data, content->scope.size});
}

void content_copy(Content *content, const Content *from, size_t length)
{
    content->tokens.size = content->scope.size = 0;
    tokens_add(&content->tokens, tokens_data(&from->tokens), length);
    berth_buffer_add(&content->scope, from->scope.data, from->scope.size);
    content->oldest = from->oldest;
}

void content_free(Content *content)
{
    berth_buffer_free(&content->tokens);
    berth_buffer_free(&content->scope);
}

static void unlink_parcel(Shelf *shelf, const Parcel *parcel)
{
    Parcel **link = &shelf->newest;
    while (*link && *link != parcel) {
        link = &(*link)->next;
    }
    *link = parcel->next;
}

void shelf_drop(Shelf *shelf, Parcel *parcel)
{
    unlink_parcel(shelf, parcel);
    shelf->bytes -= parcel->size;
    munmap(parcel->state, parcel->size);
    content_free(&parcel->content);
    free(parcel);
}

static void keep_within(Shelf *shelf, uint64_t bytes, size_t count)
{
    uint64_t kept = 0;
    size_t seen = 0;
    for (Parcel *parcel = shelf->newest, *next; parcel; parcel = next) {
        next = parcel->next;
        kept += parcel->size;
        if (++seen > count || kept > bytes) {
            shelf_drop(shelf, parcel);
        }
    }
}

void shelf_clear(Shelf *shelf)
{
    keep_within(shelf, 0, 0);
}

bool shelf_put(Shelf *shelf, struct llama_context *context, llama_seq_id sequence,
               const Content *content, uint64_t spare_bytes)
{
    size_t size = llama_state_seq_get_size(context, sequence);
    uint64_t most = MIN(uv_get_total_memory() / SHARE_OF_MEMORY, shelf->bytes + spare_bytes);
    if (size > most) {
        return false;
    }
    keep_within(shelf, most - size, MOST_PARCELS - 1);
    /* Mapped, so that dropping it really gives the memory back. */
    uint8_t *state = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (state == MAP_FAILED) {
        return false;
    }
#ifdef MADV_HUGEPAGE
    madvise(state, size, MADV_HUGEPAGE); /* Page faults would otherwise cost more than the copy. */
#endif
    if (llama_state_seq_get_data(context, state, size, sequence) != size) {
        munmap(state, size);
        return false;
    }
    Parcel *parcel = BERTH_NEW(Parcel);
    *parcel = (Parcel){.next = shelf->newest, .state = state, .size = size};
    content_copy(&parcel->content, content, tokens_count(&content->tokens));
    /* llama.cpp saves only what lies within a sliding window. */
    llama_pos window = llama_model_n_swa(llama_get_model(context));
    if (window) {
        parcel->content.oldest =
            MAX(content->oldest, (llama_pos)tokens_count(&content->tokens) - window);
    }
    shelf->newest = parcel;
    shelf->bytes += size;
    return true;
}

bool shelf_restore(Shelf *shelf, Parcel *parcel, struct llama_context *context,
                   llama_seq_id sequence)
{
    unlink_parcel(shelf, parcel);
    parcel->next = shelf->newest;
    shelf->newest = parcel;
    return llama_state_seq_set_data(context, parcel->state, parcel->size, sequence) != 0;
}

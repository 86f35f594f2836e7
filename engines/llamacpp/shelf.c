#include "shelf.h"

#include "backend.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

/* Each request compares itself with every parcel. */
enum { MOST_PARCELS = 256, SHARE_OF_MEMORY = 8 };
enum { MOST_SPARE = 256 << 20, SPARE_STEP = 256 << 10 };

bool content_is_in(const Content *content, upb_StringView scope)
{
    return upb_StringView_IsEqual(scope,
                                  (upb_StringView){content->scope.data, content->scope.size});
}

void content_copy(Content *content, const Content *from, size_t length)
{
    content->tokens.size = content->scope.size = content->label.size = 0;
    tokens_add(&content->tokens, tokens_data(&from->tokens), length);
    berth_buffer_add(&content->scope, from->scope.data, from->scope.size);
    berth_buffer_add(&content->label, from->label.data, from->label.size);
    content->oldest = from->oldest;
}

void content_free(Content *content)
{
    berth_buffer_free(&content->tokens);
    berth_buffer_free(&content->scope);
    berth_buffer_free(&content->label);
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
    if (shelf->spare) {
        munmap(shelf->spare, MOST_SPARE);
    }
    *shelf = (Shelf){0};
}

/* Mapped, so that dropping it really gives the memory back. */
static uint8_t *map_memory(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

uint64_t shelf_most_bytes(void)
{
    return backend_memory().total / SHARE_OF_MEMORY;
}

bool shelf_prepare(Shelf *shelf, size_t size)
{
    if (size > MOST_SPARE || shelf->spare_bytes >= size) {
        return false;
    }
    shelf->spare = shelf->spare ? shelf->spare : map_memory(MOST_SPARE);
    if (shelf->spare) {
        memset(shelf->spare + shelf->spare_bytes, 0, SPARE_STEP);
        shelf->spare_bytes += SPARE_STEP;
    }
    return shelf->spare != NULL;
}

static uint8_t *take_memory(Shelf *shelf, size_t size)
{
    uint8_t *memory = shelf->spare;
    if (!memory || size > MOST_SPARE || 2 * size < shelf->spare_bytes) {
        return map_memory(size);
    }
    size_t kept = roundup(size, (size_t)getpagesize());
    munmap(memory + kept, MOST_SPARE - kept);
    shelf->spare = NULL;
    shelf->spare_bytes = 0;
    return memory;
}

bool shelf_put(Shelf *shelf, struct llama_context *context, llama_seq_id sequence,
               const Content *content, uint64_t room)
{
    size_t size = llama_state_seq_get_size(context, sequence);
    uint64_t most = MIN(shelf_most_bytes(), shelf->bytes + room);
    if (size > most) {
        return false;
    }
    keep_within(shelf, most - size, MOST_PARCELS - 1);
    uint8_t *state = take_memory(shelf, size);
    if (!state) {
        return false;
    }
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

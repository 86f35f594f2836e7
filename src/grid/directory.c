#include "grid/directory.h"

#include "base/id_map.h"

#include <stdlib.h>
#include <sys/param.h>

enum { MOST_DEPARTED = 256 };
enum { SAME_FAILURE_MS = 10, FAILURES_TO_BENCH = 3, FIRST_BENCH_MS = 5000, MOST_DOUBLINGS = 6 };

typedef struct {
    berth_buffer node;
    unsigned failures;
    uint64_t failed_at;
    unsigned benchings;
    uint64_t benched_until;
} Standing;

static void free_listing(Listing *listing)
{
    marks_free(&listing->marks);
    list_free(&listing->reservations);
    upb_Arena_Free(listing->arena);
    upb_Arena_Free(listing->inventory_arena);
    free(listing);
}

static void forget_standing(Directory *directory, Standing *standing)
{
    list_remove(&directory->standings, standing);
    berth_buffer_free(&standing->node);
    free(standing);
}

void directory_forgive(Directory *directory)
{
    while (directory->standings.count) {
        forget_standing(directory, directory->standings.items[0]);
    }
    list_free(&directory->standings);
}

void directory_free(Directory *directory)
{
    List *lists[] = {&directory->listings, &directory->departed};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (size_t j = 0; j < lists[i]->count; j++) {
            free_listing(lists[i]->items[j]);
        }
        list_free(lists[i]);
    }
    directory_forgive(directory);
}

Listing *directory_get(const Directory *directory, uint64_t id)
{
    return id_map_find(&directory->listings, id);
}

static void forget_departed(Directory *directory, upb_StringView name)
{
    for (size_t i = directory->departed.count; i-- > 0;) {
        if (upb_StringView_IsEqual(listing_name(directory->departed.items[i]), name)) {
            free_listing(list_take(&directory->departed, i));
        }
    }
}

static void update_marks(Listing *listing, const berth_v1_Announcement *announcement)
{
    MarkSet added;
    MarkSet removed;
    added.items = (uint32_t *)berth_v1_Announcement_marks_added(announcement, &added.count);
    removed.items = (uint32_t *)berth_v1_Announcement_marks_removed(announcement, &removed.count);
    if (berth_v1_Announcement_whole(announcement)) {
        marks_free(&listing->marks);
    }
    if (added.count || removed.count) {
        MarkSet kept = marks_minus(listing->marks, removed);
        marks_free(&listing->marks);
        listing->marks = marks_plus(kept, added);
        marks_free(&kept);
    }
}

static void label_capabilities(const Listing *listing)
{
    size_t count = 0;
    const berth_v1_Capability *const *all =
        berth_v1_Announcement_capabilities(listing->announcement, &count);
    for (size_t i = 0; i < count; i++) {
        berth_v1_Capability_set_latency_class((berth_v1_Capability *)all[i],
                                              listing->latency_class);
    }
}

static void update(Listing *listing, const berth_v1_Announcement *announcement)
{
    const berth_v1_Inventory *inventory = berth_v1_Announcement_inventory(announcement);
    upb_Arena *arenas[] = {listing->arena, NULL};
    if (inventory || berth_v1_Announcement_whole(announcement)) {
        arenas[1] = listing->inventory_arena;
        listing->inventory_arena = upb_Arena_New();
        inventory = BERTH_CLONE(Inventory, inventory, listing->inventory_arena);
    } else {
        inventory = berth_v1_Announcement_inventory(listing->announcement);
    }
    update_marks(listing, announcement);
    listing->arena = upb_Arena_New();
    berth_v1_Announcement *copy = BERTH_CLONE(Announcement, announcement, listing->arena);
    berth_v1_Announcement_clear_marks_added(copy);
    berth_v1_Announcement_clear_marks_removed(copy);
    berth_v1_Announcement_set_inventory(copy, (berth_v1_Inventory *)inventory);
    listing->announcement = copy;
    label_capabilities(listing);
    for (size_t i = 0; i < COUNT_OF(arenas); i++) {
        if (arenas[i]) {
            upb_Arena_Free(arenas[i]);
        }
    }
}

Listing *directory_upsert(Directory *directory, uint64_t id,
                          const berth_v1_Announcement *announcement, uint64_t now)
{
    Listing *listing = directory_get(directory, id);
    uint64_t last = listing ? berth_v1_Announcement_number(listing->announcement) : 0;
    uint64_t number = berth_v1_Announcement_number(announcement);
    if (berth_v1_Announcement_whole(announcement) ? number <= last
                                                  : !listing || number != last + 1) {
        return NULL;
    }
    if (!listing) {
        listing = BERTH_NEW(Listing);
        listing->id = id;
        id_map_add(&directory->listings, listing);
        forget_departed(directory, berth_v1_Announcement_node(announcement));
    }
    update(listing, announcement);
    listing->heard_at = now;
    return listing;
}

void directory_remove(Directory *directory, uint64_t id)
{
    Listing *listing = directory_get(directory, id);
    if (!listing) {
        return;
    }
    id_map_remove(&directory->listings, id);
    marks_free(&listing->marks);
    list_free(&listing->reservations);
    forget_departed(directory, listing_name(listing));
    if (directory->departed.count == MOST_DEPARTED) {
        free_listing(list_take(&directory->departed, 0));
    }
    list_add(&directory->departed, listing);
}

void directory_find(const Directory *directory, upb_StringView kind, uint64_t least_free_bytes,
                    List *found)
{
    for (size_t i = 0; i < directory->listings.count; i++) {
        Listing *listing = directory->listings.items[i];
        size_t count = 0;
        const berth_v1_Capability *const *all =
            berth_v1_Announcement_capabilities(listing->announcement, &count);
        bool matches = false;
        for (size_t j = 0; j < count; j++) {
            matches |= upb_StringView_IsEqual(berth_v1_Capability_kind(all[j]), kind) &&
                       berth_v1_Capability_free_gpu_bytes(all[j]) >= least_free_bytes;
        }
        if (matches) {
            list_add(found, listing);
        }
    }
}

size_t directory_evict(Directory *directory, uint64_t most_age, uint64_t now)
{
    size_t before = directory->listings.count;
    for (size_t i = before; i-- > 0;) {
        const Listing *listing = directory->listings.items[i];
        if (now - listing->heard_at > most_age) {
            directory_remove(directory, listing->id);
        }
    }
    return before - directory->listings.count;
}

void directory_reserve(Directory *directory, Reservation *reservation)
{
    list_add(&directory_get(directory, reservation->node)->reservations, reservation);
}

void directory_confirm(const Directory *directory, Reservation *reservation)
{
    const Listing *listing =
        reservation->counted_after ? NULL : directory_get(directory, reservation->node);
    if (listing) {
        reservation->counted_after = berth_v1_Announcement_number(listing->announcement);
    }
}

void directory_release(Directory *directory, Reservation *reservation)
{
    Listing *listing = directory_get(directory, reservation->node);
    if (listing) {
        list_remove(&listing->reservations, reservation);
    }
}

static Standing *find_standing(const Directory *directory, upb_StringView node)
{
    for (size_t i = 0; i < directory->standings.count; i++) {
        Standing *standing = directory->standings.items[i];
        if (upb_StringView_IsEqual(node,
                                   (upb_StringView){standing->node.data, standing->node.size})) {
            return standing;
        }
    }
    return NULL;
}

void directory_note_failure(Directory *directory, upb_StringView node, uint64_t now)
{
    Standing *standing = find_standing(directory, node);
    if (!standing) {
        standing = BERTH_NEW(Standing);
        berth_buffer_add(&standing->node, node.data, node.size);
        list_add(&directory->standings, standing);
    }
    /* One crash fails many streams at once. */
    if (standing->failures && now - standing->failed_at < SAME_FAILURE_MS) {
        return;
    }
    standing->failed_at = now;
    if (++standing->failures >= FAILURES_TO_BENCH && now >= standing->benched_until) {
        standing->benched_until =
            now + (FIRST_BENCH_MS << MIN(standing->benchings, MOST_DOUBLINGS));
        standing->benchings++;
    }
}

void directory_note_success(Directory *directory, upb_StringView node)
{
    Standing *standing = find_standing(directory, node);
    if (standing) {
        forget_standing(directory, standing);
    }
}

uint64_t directory_bench_time(const Directory *directory, upb_StringView node, uint64_t now)
{
    const Standing *standing = find_standing(directory, node);
    return standing && standing->benched_until > now ? standing->benched_until - now : 0;
}

void listing_measure(Listing *listing, int32_t latency_class, double round_trip_seconds,
                     bool is_quiet)
{
    listing->latency_class = latency_class;
    listing->round_trip_seconds = round_trip_seconds;
    listing->is_quiet = is_quiet;
    label_capabilities(listing);
}

upb_StringView listing_name(const Listing *listing)
{
    return berth_v1_Announcement_node(listing->announcement);
}

const berth_v1_Offer *const *listing_offers(const Listing *listing, size_t *count)
{
    return berth_v1_Inventory_offers(berth_v1_Announcement_inventory(listing->announcement), count);
}

const berth_v1_Offer *listing_find_offer(const Listing *listing, upb_StringView digest)
{
    size_t count = 0;
    const berth_v1_Offer *const *offers = listing_offers(listing, &count);
    const berth_v1_Offer *found = NULL;
    for (size_t i = 0; i < count && digest.size && !(found && offer_is_open(found)); i++) {
        found = upb_StringView_IsEqual(offer_digest(offers[i]), digest) ? offers[i] : found;
    }
    return found;
}

upb_StringView offer_name(const berth_v1_Offer *offer)
{
    const berth_v1_Model *model = berth_v1_Offer_model(offer);
    return model ? berth_v1_Model_name(model) : berth_text("");
}

upb_StringView offer_digest(const berth_v1_Offer *offer)
{
    const berth_v1_Model *model = berth_v1_Offer_model(offer);
    return model ? berth_v1_Model_digest(model) : berth_text("");
}

bool offer_is_open(const berth_v1_Offer *offer)
{
    return !berth_v1_Offer_refusal(offer).size && !berth_v1_Offer_withheld(offer).size;
}

/* The registry of nodes: what each last announced, and what this node has seen of it. This node is
 * among them. All zeros is an empty directory.
 *
 * It does no I/O and reads no clock. Times are in milliseconds, and all on this node's clock. */
#pragma once

#include "base/list.h"
#include "base/schema.h"
#include "grid/marks.h"

/* A request that was sent to a node, and that its announcements may not count yet. */
typedef struct {
    uint64_t node;
    upb_StringView model; /* As that node names it. */
    uint64_t uncached_bytes;
    uint64_t counted_after; /* The number of an announcement. 0 until the node has answered. */
} Reservation;

typedef struct {
    uint64_t id;
    const berth_v1_Announcement *announcement; /* With the inventory, and without the marks. */
    MarkSet marks;
    uint64_t heard_at;
    List reservations;

    /* Whoever has the connection sets these, with listing_measure(). */
    int32_t latency_class;
    double round_trip_seconds;
    bool is_quiet;

    upb_Arena *arena;
    upb_Arena *inventory_arena;
} Listing;

typedef struct {
    List listings; /* By id. */
    List departed; /* The last Listing of each node that has gone, to say why its models have. */
    List standings;
} Directory;

void directory_free(Directory *directory);

/* Copies the announcement. NULL, with nothing changed, if it is no newer than the node's last, or
 * builds on one that never came. */
Listing *directory_upsert(Directory *directory, uint64_t id,
                          const berth_v1_Announcement *announcement, uint64_t now);
Listing *directory_get(const Directory *directory, uint64_t id);
void directory_remove(Directory *directory, uint64_t id);
/* Adds each Listing that has a capability of this kind with at least so much GPU memory free. */
void directory_find(const Directory *directory, upb_StringView kind, uint64_t least_free_bytes,
                    List *found);
/* Removes those that were last heard more than `most_age` ago, and returns how many. */
size_t directory_evict(Directory *directory, uint64_t most_age, uint64_t now);

/* The reservation must not move until it is released, which is safe after the node has gone. */
void directory_reserve(Directory *directory, Reservation *reservation);
/* The node has the request, so its next announcement counts it. */
void directory_confirm(const Directory *directory, Reservation *reservation);
void directory_release(Directory *directory, Reservation *reservation);

/* A node that keeps failing is benched, for twice as long each time. It goes by its name, so a
 * restart does not clear it; only a success does. */
void directory_note_failure(Directory *directory, upb_StringView node, uint64_t now);
void directory_note_success(Directory *directory, upb_StringView node);
/* Clears every failure, where the fault was most likely this node's own. */
void directory_forgive(Directory *directory);
/* What is left of its time on the bench. */
uint64_t directory_bench_time(const Directory *directory, upb_StringView node, uint64_t now);

void listing_measure(Listing *listing, int32_t latency_class, double round_trip_seconds,
                     bool is_quiet);
upb_StringView listing_name(const Listing *listing);
const berth_v1_Offer *const *listing_offers(const Listing *listing, size_t *count);
/* Of several with this digest, one that it serves. NULL if it has none. */
const berth_v1_Offer *listing_find_offer(const Listing *listing, upb_StringView digest);

upb_StringView offer_name(const berth_v1_Offer *offer);
upb_StringView offer_digest(const berth_v1_Offer *offer);
/* Whether the node runs it for others. */
bool offer_is_open(const berth_v1_Offer *offer);

/* The grid runs on a thread of its own, so that it keeps its heartbeats while the pull waits for a
 * lock, the gate or the disk. There is one fetch at a time. Its bytes cross over in `inbox`, and
 * the peer gets no more credit while that is full. */
#include "pull/guest.h"

#include "base/files.h"
#include "base/mailbox.h"
#include "base/settings.h"
#include "grid/announcer.h"
#include "grid/grid.h"
#include "trust/membership.h"

#include <stdlib.h>

enum { WINDOW = 4 << 20, SILENCE_S = 30, OPTIONAL_SILENCE_S = 5 };

struct Guest {
    upb_Arena *arena;
    Directory snapshot;
    List listings; /* The snapshot's. */
    uv_thread_t thread;
    Mailbox *mailbox;

    /* The grid's thread has these to itself. */
    uv_loop_t loop;
    Trust *trust;
    Grid *grid;
    Link *link; /* While a fetch is open. */
    uint64_t stream;

    /* Unchanged while a fetch is open. */
    const char *node;
    const berth_v1_Fetch *fetch;

    uv_mutex_t lock; /* Guards the rest. */
    uv_cond_t change;
    berth_buffer inbox;
    bool is_over;
    berth_error fault; /* Its code is 0 if the fetch ended well. */
};

bool guest_can_open(upb_Arena *arena)
{
    if (!file_status(membership_folder(arena)).is_folder) {
        return false;
    }
    berth_error ignored; /* guest_open() reports it. */
    const berth_v1_Settings *settings = settings_load(NULL, NULL, arena, &ignored);
    return !settings || !berth_v1_Settings_has_grid(settings) || berth_v1_Settings_grid(settings);
}

static void end_fetch(Guest *guest, const berth_error *fault)
{
    guest->link = NULL;
    uv_mutex_lock(&guest->lock);
    guest->is_over = true;
    guest->fault = *fault;
    uv_cond_signal(&guest->change);
    uv_mutex_unlock(&guest->lock);
}

static void on_event(void *owner, berth_v1_Event *event, upb_Arena *arena)
{
    Guest *guest = owner;
    if (event_is_last(event)) {
        berth_error fault = {0};
        if (berth_v1_Event_has_error(event)) {
            BERTH_FAIL(&fault, NODE_LOST, "%.*s",
                       BERTH_TEXT_ARGS(berth_v1_Error_message(berth_v1_Event_error(event))));
        }
        end_fetch(guest, &fault);
        return;
    }
    upb_StringView bytes = berth_v1_Event_payload(event);
    uv_mutex_lock(&guest->lock);
    berth_buffer_add(&guest->inbox, bytes.data, bytes.size);
    bool is_full = guest->inbox.size >= WINDOW;
    uv_cond_signal(&guest->change);
    uv_mutex_unlock(&guest->lock);
    link_pause(guest->link, guest->stream, is_full);
}

/* A node goes by its name, since it has a new id after a restart. */
static void start_fetch(void *argument)
{
    Guest *guest = argument;
    const List *listings = &grid_directory(guest->grid)->listings;
    for (size_t i = 0; i < listings->count && !guest->link; i++) {
        const Listing *listing = listings->items[i];
        if (berth_text_is(listing_name(listing), guest->node) &&
            !grid_is_own_member(guest->grid, listing->id)) {
            guest->link = grid_link(guest->grid, listing->id);
        }
    }
    if (!guest->link) {
        berth_error fault;
        BERTH_FAIL(&fault, NODE_LOST, "it is away");
        end_fetch(guest, &fault);
        return;
    }
    upb_Arena *arena = upb_Arena_New();
    Frame opening = {.type = FRAME(FETCH),
                     .credit = WINDOW,
                     .payload = BERTH_ENCODE(Fetch, guest->fetch, arena)};
    guest->stream = link_open_as(guest->link, opening, on_event, guest);
    upb_Arena_Free(arena);
}

static void resume_fetch(void *argument)
{
    Guest *guest = argument;
    if (guest->link) {
        link_pause(guest->link, guest->stream, false);
    }
}

/* Unlike a cancel, this needs no answer. The connection starts afresh by itself. */
static void break_fetch(void *argument)
{
    Guest *guest = argument;
    if (guest->link) {
        link_close(guest->link);
    }
}

/* Swaps the empty `bytes` for the inbox, and returns whether the fetch is over. After `seconds` of
 * silence, `bytes` stays empty. */
static bool await_bytes(Guest *guest, berth_buffer *bytes, uint64_t seconds)
{
    uv_mutex_lock(&guest->lock);
    while (!guest->inbox.size && !guest->is_over &&
           uv_cond_timedwait(&guest->change, &guest->lock, seconds * 1000000000) == 0) {
    }
    berth_buffer full = guest->inbox;
    guest->inbox = *bytes;
    *bytes = full;
    bool is_over = guest->is_over;
    uv_mutex_unlock(&guest->lock);
    if (full.size >= WINDOW) {
        mailbox_post(guest->mailbox, resume_fetch, guest);
    }
    return is_over;
}

bool guest_fetch(Guest *guest, const char *node, const berth_v1_Fetch *fetch, Transfer *transfer,
                 berth_error *error)
{
    guest->node = node;
    guest->fetch = fetch;
    guest->is_over = false;
    mailbox_post(guest->mailbox, start_fetch, guest);
    unsigned seconds = transfer->is_optional ? OPTIONAL_SILENCE_S : SILENCE_S;
    berth_buffer bytes = {0};
    bool ok = true;
    for (bool is_over = false; !is_over; bytes.size = 0) {
        is_over = await_bytes(guest, &bytes, seconds);
        if (ok && bytes.size) {
            ok = transfer->write(transfer, berth_buffer_bytes(&bytes), error);
            transfer->have += bytes.size;
        } else if (ok && !is_over) {
            ok = BERTH_FAIL(error, NODE_LOST, "it sent nothing for %u seconds", seconds);
        }
        if (!ok) {
            mailbox_post(guest->mailbox, break_fetch, guest);
        }
    }
    berth_buffer_free(&bytes);
    if (!ok || transfer->have >= berth_v1_Fetch_until(fetch)) {
        return ok;
    }
    return BERTH_FAIL(error, NODE_LOST, "%s",
                      guest->fault.code ? guest->fault.message : "it stopped before the end");
}

static int compare_distances(const void *one, const void *other)
{
    double first = (*(const Listing *const *)one)->round_trip_seconds;
    double second = (*(const Listing *const *)other)->round_trip_seconds;
    return (first > second) - (first < second);
}

/* The grid's own directory goes on changing, on another thread. */
static void take_snapshot(Guest *guest)
{
    const List *listings = &grid_directory(guest->grid)->listings;
    for (size_t i = 0; i < listings->count; i++) {
        const Listing *live = listings->items[i];
        if (!grid_is_own_member(guest->grid, live->id)) {
            Listing *copy = directory_upsert(&guest->snapshot, live->id,
                                             announcer_repeat(live, guest->arena), 0);
            listing_measure(copy, live->latency_class, live->round_trip_seconds, live->is_quiet);
            list_add(&guest->listings, copy);
        }
    }
    if (guest->listings.count) {
        qsort(guest->listings.items, guest->listings.count, sizeof(void *), compare_distances);
    }
}

const List *guest_listings(const Guest *guest)
{
    return &guest->listings;
}

static void describe(void *owner, berth_v1_Announcement *state, berth_buffer *labels,
                     upb_Arena *arena)
{
    berth_v1_Announcement_mutable_inventory(state, arena);
}

static void on_broken(void *owner, Connection *connection)
{
}

static void on_draining(void *owner)
{
}

/* With no Core, since a pull needs no engines. */
static bool enter_grid(Guest *guest, berth_error *error)
{
    berth_v1_Settings *settings = settings_load(NULL, NULL, guest->arena, error);
    guest->trust = settings ? trust_open(error) : NULL;
    if (!guest->trust) {
        return false;
    }
    const berth_v1_Identity *identity = trust_identity(guest->trust);
    if (!identity) {
        return BERTH_FAIL(error, NOT_FOUND, "this machine is in no grid");
    }
    berth_v1_Settings_set_name(settings, berth_v1_Member_name(berth_v1_Identity_member(identity)));
    berth_v1_Settings_clear_grid_listen(settings); /* That is the daemon's. */
    GridHandlers handlers = {
        .describe = describe, .on_broken = on_broken, .on_draining = on_draining};
    guest->grid = grid_open(&guest->loop, guest->trust, settings, handlers, error);
    while (guest->grid && grid_is_settling(guest->grid)) {
        uv_run(&guest->loop, UV_RUN_ONCE);
    }
    return guest->grid != NULL;
}

static void leave_grid(void *argument)
{
    Guest *guest = argument;
    if (guest->grid) {
        grid_close(guest->grid);
    }
    mailbox_close(guest->mailbox);
}

static void run_loop(void *argument)
{
    uv_run(&((Guest *)argument)->loop, UV_RUN_DEFAULT);
}

static void free_guest(Guest *guest)
{
    uv_loop_close(&guest->loop);
    trust_close(guest->trust);
    uv_cond_destroy(&guest->change);
    uv_mutex_destroy(&guest->lock);
    berth_buffer_free(&guest->inbox);
    list_free(&guest->listings);
    directory_free(&guest->snapshot);
    upb_Arena_Free(guest->arena);
    free(guest);
}

Guest *guest_open(berth_error *error)
{
    Guest *guest = BERTH_NEW(Guest);
    if (uv_loop_init(&guest->loop) != 0) {
        free(guest);
        BERTH_FAIL(error, IO, "cannot start an event loop");
        return NULL;
    }
    uv_mutex_init(&guest->lock);
    uv_cond_init(&guest->change);
    guest->arena = upb_Arena_New();
    guest->mailbox = mailbox_open(&guest->loop);
    if (enter_grid(guest, error)) {
        take_snapshot(guest);
        if (uv_thread_create(&guest->thread, run_loop, guest) == 0) {
            return guest;
        }
        BERTH_FAIL(error, IO, "cannot start a thread");
    }
    leave_grid(guest);
    run_loop(guest);
    free_guest(guest);
    return NULL;
}

void guest_close(Guest *guest)
{
    mailbox_post(guest->mailbox, leave_grid, guest);
    uv_thread_join(&guest->thread);
    free_guest(guest);
}

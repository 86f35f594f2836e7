/* One block at a time is read on libuv's pool, and only while there is credit. The pool's thread
 * has `file`, `block`, `offset` and `fault` to itself while `is_reading`. */
#include "dispatch/supply.h"

#include "dispatch/offers.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum { BLOCK_SIZE = 256 << 10, MOST_CREDIT = 32 << 20 };

struct Supply {
    uv_work_t work;
    uv_loop_t *loop;
    FrameHandler reply; /* NULL once it is closed. */
    void *owner;
    uint64_t id;
    uint64_t events;
    int64_t credit;
    bool is_reading;
    bool is_cancelled;
    bool is_over;

    char *path;
    int file;
    uint64_t offset;
    uint64_t until;
    berth_buffer block;
    berth_error fault; /* Its code is 0 while all is well. */
};

/* A peer never names a path: only a digest that this node has announced, and still has. */
static const berth_v1_Model *find_model(Core *core, upb_StringView digest, upb_Arena *arena)
{
    const Listing *own = directory_get(grid_directory(core->grid), grid_own_id(core->grid));
    size_t count = 0;
    const berth_v1_Offer *const *offers = listing_offers(own, &count);
    for (size_t i = 0; i < count && digest.size; i++) {
        berth_error ignored;
        const berth_v1_Model *model =
            upb_StringView_IsEqual(offer_digest(offers[i]), digest)
                ? catalog_find(core->catalog, offer_name(offers[i]), arena, &ignored)
                : NULL;
        model = model && !berth_v1_Model_has_problem(model)
                    ? offers_identify(core->offers, model, arena)
                    : NULL;
        if (model && upb_StringView_IsEqual(berth_v1_Model_digest(model), digest)) {
            return model;
        }
    }
    return NULL;
}

static bool aim(Supply *supply, Core *core, berth_bytes bytes, upb_Arena *arena, berth_error *error)
{
    const berth_v1_Fetch *fetch = BERTH_DECODE(Fetch, bytes, arena);
    if (!fetch) {
        return BERTH_FAIL(error, INVALID_REQUEST, "the fetch is malformed");
    }
    const berth_v1_Model *model = find_model(core, berth_v1_Fetch_digest(fetch), arena);
    if (!model) {
        return BERTH_FAIL(error, MODEL_NOT_FOUND, "it no longer has those files");
    }
    size_t count = 0;
    const berth_v1_ModelFile *const *files = berth_model_files(model, &count, arena);
    if (berth_v1_Fetch_file(fetch) >= count) {
        return BERTH_FAIL(error, INVALID_REQUEST, "the model has no such file");
    }
    const berth_v1_ModelFile *file = files[berth_v1_Fetch_file(fetch)];
    uint64_t size = berth_v1_ModelFile_size_bytes(file);
    supply->path = strdup(berth_text_copy(arena, berth_v1_ModelFile_path(file)).data);
    supply->offset = berth_v1_Fetch_offset(fetch);
    supply->until = berth_v1_Fetch_until(fetch) ? berth_v1_Fetch_until(fetch) : size;
    return (supply->offset <= supply->until && supply->until <= size) ||
           BERTH_FAIL(error, INVALID_REQUEST, "the file has no such bytes");
}

/* Leaves `block` empty at the end, and after a fault. */
static void read_block(uv_work_t *work)
{
    Supply *supply = work->data;
    supply->block.size = 0;
    if (supply->fault.code || supply->offset == supply->until) {
        return;
    }
    if (supply->file < 0) {
        supply->file = open(supply->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    }
    size_t wanted = MIN(supply->until - supply->offset, BLOCK_SIZE);
    char *space = berth_buffer_reserve(&supply->block, wanted);
    ssize_t size =
        supply->file < 0 ? -1 : pread(supply->file, space, wanted, (off_t)supply->offset);
    if (size > 0) {
        supply->block.size = (size_t)size;
        supply->offset += (uint64_t)size;
    } else {
        BERTH_FAIL(&supply->fault, IO, "it cannot read %s: %s", path_name(supply->path),
                   size ? strerror(errno) : "the file has shrunk");
    }
}

static void free_supply(Supply *supply)
{
    if (supply->file >= 0) {
        close(supply->file);
    }
    berth_buffer_free(&supply->block);
    free(supply->path);
    free(supply);
}

static void send_event(Supply *supply)
{
    upb_Arena *arena = upb_Arena_New();
    berth_v1_Event *event = berth_v1_Event_new(arena);
    berth_v1_Event_set_number(event, ++supply->events);
    if (supply->is_cancelled) {
        BERTH_FAIL(&supply->fault, CANCELLED, "cancelled");
    }
    if (supply->fault.code) {
        berth_v1_Event_set_error(event, berth_error_to_message(&supply->fault, arena));
    } else if (supply->block.size) {
        berth_v1_Event_set_payload(event, (upb_StringView){supply->block.data, supply->block.size});
    } else {
        berth_v1_Event_mutable_done(event, arena);
    }
    supply->is_over = event_is_last(event);
    Frame frame = {.type = supply->is_over ? FRAME(LAST) : FRAME(EVENT),
                   .id = supply->id,
                   .payload = BERTH_ENCODE(Event, event, arena)};
    supply->credit -= (int64_t)frame.payload.size;
    supply->reply(supply->owner, &frame);
    upb_Arena_Free(arena);
}

static void go_on(Supply *supply);

static void on_read(uv_work_t *work, int status)
{
    Supply *supply = work->data;
    if (supply->reply) {
        send_event(supply); /* While `is_reading`, a close leaves the freeing to this function. */
    }
    supply->is_reading = false;
    if (supply->reply) {
        go_on(supply);
    } else {
        free_supply(supply);
    }
}

/* The last event needs no credit. */
static void go_on(Supply *supply)
{
    if (!supply->is_reading && !supply->is_over &&
        (supply->credit > 0 || supply->is_cancelled || supply->fault.code ||
         supply->offset == supply->until)) {
        supply->is_reading = true;
        uv_queue_work(supply->loop, &supply->work, read_block, on_read);
    }
}

Supply *supply_open(Core *core, const Frame *fetch, FrameHandler reply, void *owner)
{
    Supply *supply = BERTH_NEW(Supply);
    *supply = (Supply){.work.data = supply,
                       .loop = core->loop,
                       .reply = reply,
                       .owner = owner,
                       .id = fetch->id,
                       .file = -1};
    upb_Arena *arena = upb_Arena_New();
    aim(supply, core, fetch->payload, arena, &supply->fault);
    upb_Arena_Free(arena);
    supply_steer(supply, fetch);
    return supply;
}

void supply_close(Supply *supply)
{
    supply->reply = NULL;
    if (!supply->is_reading) {
        free_supply(supply);
    }
}

void supply_steer(Supply *supply, const Frame *frame)
{
    supply->is_cancelled |= frame->type == FRAME(CANCEL);
    supply->credit = MIN(supply->credit + (int64_t)MIN(frame->credit, MOST_CREDIT), MOST_CREDIT);
    go_on(supply);
}

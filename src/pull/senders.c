#include "pull/senders.h"

#include <uv.h>

enum {
    MOST_ROUNDS = 5,      /* Through all the nodes, in a row, with no new bytes. */
    FIRST_PAUSE_MS = 250, /* A broken connection may come back by itself. */
};

static void pass_on(Senders *senders)
{
    list_add(&senders->nodes, list_take(&senders->nodes, 0));
    senders->origin.name = senders->nodes.items[0];
}

static bool turn_away(Origin *origin)
{
    Senders *senders = origin->context;
    if (senders->nodes.count == 1) {
        return false;
    }
    list_take(&senders->nodes, 0);
    origin->name = senders->nodes.items[0];
    return true;
}

static bool get_file(Origin *origin, const RemoteFile *file, Transfer *transfer, berth_error *error)
{
    Senders *senders = origin->context;
    uint32_t position = 0;
    while (senders->files.items[position] != file) {
        position++;
    }
    berth_v1_Fetch *fetch = berth_v1_Fetch_new(origin->arena);
    berth_v1_Fetch_set_digest(fetch, senders->digest);
    berth_v1_Fetch_set_file(fetch, position);
    berth_v1_Fetch_set_until(fetch, transfer->until ? transfer->until : file->size);

    size_t count = senders->nodes.count;
    for (size_t failures = 1;; failures++) {
        berth_v1_Fetch_set_offset(fetch, transfer->have);
        berth_error fault;
        if (guest_fetch(senders->guest, origin->name, fetch, transfer, &fault)) {
            return true;
        }
        if (fault.code != berth_v1_ERROR_CODE_NODE_LOST) {
            *error = fault;
            return false;
        }
        failures = transfer->have > berth_v1_Fetch_offset(fetch) ? 1 : failures;
        if (failures == 1) { /* The cause. Later tries only find the node gone. */
            BERTH_FAIL(error, NODE_LOST, "cannot fetch %s from %s: %s%s", file->path, origin->name,
                       fault.message, transfer->is_optional ? "" : "; pull again to resume");
        }
        pass_on(senders);
        size_t rounds = failures / count;
        if (rounds == (transfer->is_optional ? 1 : MOST_ROUNDS)) {
            return false;
        }
        progress_report(origin->progress,
                        berth_text_format(origin->arena, "Trying %s", origin->name).data, 0, 0);
        if (failures % count == 0) {
            uv_sleep((unsigned)FIRST_PAUSE_MS << (rounds - 1));
        }
    }
}

void senders_open(Senders *senders, Guest *guest, const Holding *chosen, bool alone,
                  const Progress *progress, upb_Arena *arena)
{
    *senders = (Senders){
        .origin = {.arena = arena,
                   .progress = progress,
                   .name = chosen->node,
                   .context = senders,
                   .get = get_file,
                   .turn_away = turn_away},
        .guest = guest,
        .digest = berth_v1_Model_digest(chosen->model),
    };
    list_add(&senders->nodes, (void *)chosen->node);
    const List *listings = guest_listings(guest);
    for (size_t i = 0; !alone && i < listings->count; i++) {
        upb_StringView node = listing_name(listings->items[i]);
        if (listing_find_offer(listings->items[i], senders->digest) &&
            !berth_text_is(node, chosen->node)) {
            list_add(&senders->nodes, (void *)berth_text_copy(arena, node).data);
        }
    }
    size_t count = 0;
    const berth_v1_ModelFile *const *listed = berth_model_files(chosen->model, &count, arena);
    for (size_t i = 0; i < count; i++) {
        RemoteFile *file = upb_Arena_Malloc(arena, sizeof *file);
        *file = (RemoteFile){
            .path = berth_text_copy(arena, berth_v1_ModelFile_path(listed[i])).data,
            .size = berth_v1_ModelFile_size_bytes(listed[i]),
            .checksum = berth_text_copy(arena, berth_v1_ModelFile_sha256(listed[i])).data,
        };
        list_add(&senders->files, file);
    }
}

void senders_close(Senders *senders)
{
    list_free(&senders->files);
    list_free(&senders->nodes);
}

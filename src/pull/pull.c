#include "pull/pull.h"

#include "base/log.h"
#include "grid/lookup.h"
#include "pull/claim.h"
#include "pull/from_hub.h"
#include "pull/from_peers.h"
#include "pull/host.h"

#include <string.h>
#include <unistd.h>

/* The model that is stored under this name, if its files are all there. */
static berth_v1_Model *find_stored(const char *name, upb_Arena *arena)
{
    berth_error ignored;
    if (!store_check_name(name, arena, &ignored)) {
        return NULL;
    }
    StorePlace place = store_place(name, arena);
    const Entry *entry = store_read(&place, arena);
    return entry && !berth_v1_Model_has_problem(entry->model) ? entry->model : NULL;
}

static const char *name_to_store(const PullRequest *request)
{
    return request->name ? request->name : request->source;
}

/* Only the hub knows whether one of its models is current: a peer's copy may be the older. */
static bool is_update_from_hub(const PullRequest *request, upb_Arena *arena)
{
    const berth_v1_HubSource *stored = model_hub_source(find_stored(name_to_store(request), arena));
    HubName asked;
    berth_error ignored;
    return !request->from && stored && hub_parse_name(request->source, &asked, arena, &ignored) &&
           is_in_any_case(asked.repository, berth_v1_HubSource_repository(stored));
}

static bool explain_miss(const PullRequest *request, const List *listings, bool is_reached,
                         upb_Arena *arena, berth_error *error)
{
    const char *names = listings->count ? "" : "none";
    for (size_t i = 0; i < listings->count; i++) {
        names = berth_text_format(arena, "%s%s%.*s", names, i ? ", " : "",
                                  BERTH_TEXT_ARGS(listing_name(listings->items[i])))
                    .data;
    }
    if (!request->from) {
        return BERTH_FAIL(error, MODEL_NOT_FOUND, "no peer offers '%s' (peers in reach: %s)",
                          request->source, names);
    }
    return is_reached
               ? BERTH_FAIL(error, MODEL_NOT_FOUND, "%s does not offer '%s'", request->from,
                            request->source)
               : BERTH_FAIL(error, NOT_FOUND, "cannot reach a peer named '%s' (peers in reach: %s)",
                            request->from, names);
}

/* Fails with `model_not_found` if no peer that may be asked has it. */
static bool choose(const PullRequest *request, const List *all, Holding *chosen, upb_Arena *arena,
                   berth_error *error)
{
    List asked = {0};
    for (size_t i = 0; i < all->count; i++) {
        if (!request->from || berth_text_is(listing_name(all->items[i]), request->from)) {
            list_add(&asked, all->items[i]);
        }
    }
    ModelReference reference = reference_parse(berth_text(request->source));
    Lookup found = lookup_model(&asked, &reference, false);
    bool ok = !found.offer ? explain_miss(request, all, asked.count > 0, arena, error)
                           : !found.is_ambiguous || lookup_explain(&asked, &reference, error);
    if (found.offer) {
        *chosen = (Holding){berth_text_copy(arena, listing_name(found.listing)).data,
                            BERTH_CLONE(Model, berth_v1_Offer_model(found.offer), arena)};
    }
    list_free(&asked);
    return ok;
}

/* `error` says why the peers could not give it. */
static bool pull_without_peers(const PullRequest *request, upb_Arena *arena, PullResult *result,
                               berth_error *error)
{
    berth_v1_Model *stored = find_stored(name_to_store(request), arena);
    const berth_v1_PeerSource *source = model_peer_source(stored);
    if (source && name_can_mean(berth_text_copy(arena, berth_v1_PeerSource_model(source)).data,
                                berth_text(request->source))) {
        const char *reason = berth_text_copy(arena, berth_text(error->message)).data;
        *result = (PullResult){.model = stored, .outcome = PULL_UNCHECKED, .reason = reason};
        return true;
    }
    HubName ignored;
    berth_error misnamed;
    if (!hub_parse_name(request->source, &ignored, arena, &misnamed)) {
        return BERTH_FAIL(
            error, MODEL_NOT_FOUND, "%s; a name on the hub is OWNER/REPO[:QUANT]%s", error->message,
            strchr(request->source, '@') ? ", and a digest needs 8 digits or more" : "");
    }
    if (error->code != berth_v1_ERROR_CODE_MODEL_NOT_FOUND) {
        log_warning("the peers were not asked: %s", error->message);
    }
    return pull_from_hub(request, arena, result, error);
}

static bool pull_in_grid(const PullRequest *request, upb_Arena *arena, PullResult *result,
                         berth_error *error)
{
    progress_report(&request->progress, "Asking the peers", 0, 0);
    Guest *guest = guest_open(error);
    if (!guest) {
        return !request->from && pull_without_peers(request, arena, result, error);
    }
    Holding chosen = {0};
    bool is_offered = choose(request, guest_listings(guest), &chosen, arena, error);
    /* What was typed may be short for a model that is stored from the hub. */
    PullRequest in_full = *request;
    if (is_offered && !reference_parse(berth_text(request->source)).digits.size) {
        in_full.source = berth_text_copy(arena, berth_v1_Model_name(chosen.model)).data;
    }
    if (is_offered && !is_update_from_hub(&in_full, arena)) {
        bool ok = pull_from_peers(request, guest, &chosen, arena, result, error);
        guest_close(guest);
        return ok;
    }
    guest_close(guest);
    if (is_offered) {
        return pull_from_hub(&in_full, arena, result, error);
    }
    return !request->from && error->code == berth_v1_ERROR_CODE_MODEL_NOT_FOUND &&
           pull_without_peers(request, arena, result, error);
}

bool pull_model(const PullRequest *request, upb_Arena *arena, PullResult *result,
                berth_error *error)
{
    bool is_for_node = request->from && strcmp(request->from, "hub") != 0;
    if (is_for_node) {
        return guest_can_open(arena)
                   ? pull_in_grid(request, arena, result, error)
                   : BERTH_FAIL(error, NOT_FOUND,
                                "this machine takes part in no grid, so --from can only be 'hub'");
    }
    bool asks_peers =
        !request->from && guest_can_open(arena) && !is_update_from_hub(request, arena);
    return (asks_peers ? pull_in_grid : pull_from_hub)(request, arena, result, error);
}

static bool remove_in(upb_Arena *arena, const char *name, berth_error *error)
{
    StorePlace place = store_place(name, arena);
    if (!store_check_name(name, arena, error) ||
        (!file_status(place.folder).is_folder && !file_status(place.work).is_folder)) {
        return BERTH_FAIL(error, MODEL_NOT_FOUND, "no stored model is named '%s'", name);
    }
    const char *busy = berth_text_format(arena, "'%s' is being pulled; stop that first", name).data;
    int lock = lock_take(place.lock, NULL, busy, error);
    if (lock < 0) {
        return false;
    }
    bool ok = stow_remove(&place, arena, error);
    close(lock);
    return ok;
}

bool pull_remove(const char *name, berth_error *error)
{
    upb_Arena *arena = upb_Arena_New();
    bool ok = remove_in(arena, name, error);
    upb_Arena_Free(arena);
    return ok;
}

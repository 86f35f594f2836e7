#include "dispatch/grid_models.h"

#include "dispatch/offers.h"
#include "grid/lookup.h"

#include <stdlib.h>
#include <sys/param.h>

static berth_v1_ListedModel *find_listed(berth_v1_ModelList *list, upb_StringView name)
{
    size_t count = 0;
    berth_v1_ListedModel **all = berth_v1_ModelList_mutable_models(list, &count);
    for (size_t i = 0; i < count; i++) {
        if (upb_StringView_IsEqual(berth_v1_Model_name(berth_v1_ListedModel_model(all[i])), name)) {
            return all[i];
        }
    }
    return NULL;
}

/* Under a name that would get a request to these very files. */
static void add_offer(Core *core, berth_v1_ModelList *list, const berth_v1_Offer *offer,
                      upb_Arena *arena)
{
    upb_StringView name = offer_name(offer);
    Target meant;
    berth_error ignored;
    if (!target_find(core, name, false, &meant, arena, &ignored) ||
        (meant.digest.size && !upb_StringView_IsEqual(meant.digest, offer_digest(offer)))) {
        name = reference_to(offer, arena);
    }
    if (!find_listed(list, name)) {
        berth_v1_Model *model = BERTH_CLONE(Model, berth_v1_Offer_model(offer), arena);
        berth_v1_Model_set_name(model, berth_text_copy(arena, name));
        berth_v1_Model_clear_source(model);
        berth_v1_Model_clear_artifact(model);
        berth_v1_ListedModel_set_model(berth_v1_ModelList_add_models(list, arena), model);
    }
}

static void add_nodes(Core *core, berth_v1_ListedModel *listed, upb_Arena *arena)
{
    berth_v1_Model *model = berth_v1_ListedModel_mutable_model(listed, arena);
    const berth_v1_Offer *own = offers_find(core->offers, berth_v1_Model_name(model));
    if (own && !berth_v1_Model_digest(model).size) {
        berth_v1_Model_set_digest(model, berth_text_copy(arena, offer_digest(own)));
    }
    const List *listings = &grid_directory(core->grid)->listings;
    for (size_t i = 0; i < listings->count; i++) {
        const Listing *listing = listings->items[i];
        const berth_v1_Offer *offer = listing_find_offer(listing, berth_v1_Model_digest(model));
        if (listing->id == grid_own_id(core->grid) || !offer || !offer_is_open(offer)) {
            continue;
        }
        berth_v1_ListedModel_add_nodes(listed, berth_text_copy(arena, listing_name(listing)),
                                       arena);
        berth_v1_ListedModel_set_context(
            listed, MAX(berth_v1_ListedModel_context(listed), berth_v1_Offer_context(offer)));
        berth_v1_ListedModel_set_info(listed,
                                      BERTH_CLONE(ModelInfo, berth_v1_Offer_info(offer), arena));
    }
}

static int compare_names(const void *one, const void *other)
{
    return berth_text_compare(
        berth_v1_Model_name(berth_v1_ListedModel_model(*(berth_v1_ListedModel *const *)one)),
        berth_v1_Model_name(berth_v1_ListedModel_model(*(berth_v1_ListedModel *const *)other)));
}

void grid_models_add(Core *core, berth_v1_ModelList *list, const Target *only, upb_Arena *arena)
{
    const List *listings = &grid_directory(core->grid)->listings;
    size_t count = 0;
    for (size_t i = 0; i < listings->count && !(only && only->model); i++) {
        const Listing *listing = listings->items[i];
        const berth_v1_Offer *const *offers = listing_offers(listing, &count);
        for (size_t j = 0; j < count && listing->id != grid_own_id(core->grid); j++) {
            if (only ? upb_StringView_IsEqual(offer_digest(offers[j]), only->digest) &&
                           upb_StringView_IsEqual(offer_name(offers[j]), only->name)
                     : offer_is_open(offers[j])) {
                add_offer(core, list, offers[j], arena);
            }
        }
    }
    berth_v1_ListedModel **all = berth_v1_ModelList_mutable_models(list, &count);
    for (size_t i = 0; i < count; i++) {
        add_nodes(core, all[i], arena);
    }
    if (count) {
        qsort(all, count, sizeof *all, compare_names);
    }
}

static void add_loaded(const Listing *listing, const berth_v1_Workload *work,
                       berth_v1_NodeStatus *status, upb_Arena *arena)
{
    size_t count = 0;
    const berth_v1_Offer *const *offers = listing_offers(listing, &count);
    for (size_t i = 0; i < count; i++) {
        if (upb_StringView_IsEqual(offer_name(offers[i]), berth_v1_Workload_model(work)) &&
            berth_v1_Offer_has_placement(offers[i])) {
            berth_v1_ResidentModel *out = berth_v1_NodeStatus_add_elsewhere(status, arena);
            berth_v1_ResidentModel_set_placement(
                out, BERTH_CLONE(Placement, berth_v1_Offer_placement(offers[i]), arena));
            berth_v1_ResidentModel_set_state(out, berth_v1_Workload_state(work));
            berth_v1_ResidentModel_set_context(out, berth_v1_Offer_context(offers[i]));
            berth_v1_ResidentModel_set_parallel(out, berth_v1_Workload_parallel(work));
            berth_v1_ResidentModel_set_running(out, berth_v1_Workload_running(work));
            berth_v1_ResidentModel_set_waiting(out, berth_v1_Workload_waiting(work));
        }
    }
}

void grid_models_add_loaded(Core *core, berth_v1_NodeStatus *status, upb_Arena *arena)
{
    const List *listings = &grid_directory(core->grid)->listings;
    for (size_t i = 0; i < listings->count; i++) {
        const Listing *listing = listings->items[i];
        size_t count = 0;
        const berth_v1_Workload *const *all =
            berth_v1_Announcement_workloads(listing->announcement, &count);
        for (size_t j = 0; j < count && listing->id != grid_own_id(core->grid); j++) {
            if (berth_v1_Workload_state(all[j])) {
                add_loaded(listing, all[j], status, arena);
            }
        }
    }
}

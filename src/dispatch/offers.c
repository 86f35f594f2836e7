#include "dispatch/offers.h"

#include "dispatch/place.h"
#include "grid/capabilities.h"
#include "model/digests.h"
#include "model/settings.h"

#include <stdlib.h>

/* Only a full look finds a new file in a subfolder. */
enum { FULL_LOOK_MS = 30000 };
/* What made a dry run fail may pass. */
enum { REFUSAL_LASTS_MS = 300000 };

#define UNCHECKED "it is still checking whether the model fits"

typedef struct {
    Offers *offers; /* NULL once it has been dropped, while it waits for its verdict. */
    upb_Arena *arena;
    const berth_v1_Model *model; /* As the catalog has it. */
    berth_v1_Offer *offer;
    bool is_due;
    bool is_asking;
    uint64_t judged_at;
} Item;

struct Offers {
    Core *core;
    Digests *digests;
    List items;
    uint64_t catalog_revision;
    uint64_t next_full_look;
    Amounts capacity; /* As the verdicts found it. */
    bool has_changed;
};

static void note_change(Offers *offers)
{
    offers->has_changed = true;
    if (offers->core->grid) {
        grid_note_change(offers->core->grid);
    }
}

static void drop(Item *item)
{
    item->offers = NULL;
    if (!item->is_asking) {
        upb_Arena_Free(item->arena);
        free(item);
    }
}

static Item *find(const List *items, upb_StringView name)
{
    for (size_t i = 0; i < items->count; i++) {
        if (upb_StringView_IsEqual(offer_name(((Item *)items->items[i])->offer), name)) {
            return items->items[i];
        }
    }
    return NULL;
}

const berth_v1_Offer *offers_find(const Offers *offers, upb_StringView name)
{
    const Item *item = find(&offers->items, name);
    return item ? item->offer : NULL;
}

const berth_v1_Model *offers_identify(Offers *offers, const berth_v1_Model *model, upb_Arena *arena)
{
    berth_v1_Model *copy = BERTH_CLONE(Model, model, arena);
    bool is_known =
        berth_v1_Model_digest(copy).size ||
        (!berth_v1_Model_has_problem(copy) && digests_complete(offers->digests, copy, arena));
    return is_known ? copy : NULL;
}

static CapabilityInput survey(const Offers *offers, upb_Arena *arena)
{
    const Core *core = offers->core;
    CapabilityInput input = {.hardware = node_hardware(core->node),
                             .status = node_status(core->node, arena)};
    input.engines = registry_describe(&core->registry, &input.engine_count, arena);
    return input;
}

/* The node's own `device` does not count: sharing is chosen for each model, or for all by name. */
static bool shares_cpu(const berth_v1_Settings *settings, upb_StringView model, upb_Arena *arena)
{
    if (berth_v1_Settings_share_cpu(settings)) {
        return true;
    }
    berth_v1_Settings *blocks = BERTH_CLONE(Settings, settings, arena);
    berth_v1_Settings_clear_device(blocks);
    return berth_v1_ModelSettings_device(model_settings(blocks, model, arena)) ==
           berth_v1_DEVICE_POLICY_ANY;
}

const char *offers_withhold(const Offers *offers, const berth_v1_Placement *placement)
{
    upb_Arena *arena = upb_Arena_New();
    CapabilityInput input = survey(offers, arena);
    const char *why = capabilities_withhold(
        &input, placement,
        shares_cpu(offers->core->settings, berth_v1_Placement_model(placement), arena));
    upb_Arena_Free(arena);
    return why;
}

/* Each verdict moves the item to a new arena, so that a long run leaves nothing behind. */
static void record(Item *item, const berth_v1_Verdict *verdict, const berth_error *refusal)
{
    upb_Arena *arena = upb_Arena_New();
    berth_v1_Offer *offer = berth_v1_Offer_new(arena);
    berth_v1_Offer_set_model(offer, BERTH_CLONE(Model, berth_v1_Offer_model(item->offer), arena));
    if (refusal) {
        berth_v1_Offer_set_refusal(offer, berth_text_mend(arena, berth_text(refusal->message)));
    } else {
        const berth_v1_Evidence *evidence = berth_v1_Verdict_evidence(verdict);
        berth_v1_Placement *placement =
            node_placement_for(item->offers->core->node, verdict, arena);
        berth_v1_Offer_set_info(offer,
                                BERTH_CLONE(ModelInfo, berth_v1_Evidence_info(evidence), arena));
        berth_v1_Offer_set_context(offer, berth_v1_Evidence_context(evidence));
        berth_v1_Offer_set_parallel(offer,
                                    berth_v1_MemoryPlan_parallel(berth_v1_Verdict_plan(verdict)));
        berth_v1_Offer_set_placement(offer, placement);
        berth_v1_Offer_set_withheld(offer, berth_text(offers_withhold(item->offers, placement)));
    }
    item->model = BERTH_CLONE(Model, item->model, arena);
    item->offer = offer;
    upb_Arena_Free(item->arena);
    item->arena = arena;
    note_change(item->offers);
}

static void on_verdict(void *owner, const FitResult *result)
{
    Item *item = owner;
    item->is_asking = false;
    berth_error refusal;
    if (!item->offers) {
        drop(item);
    } else if (verdict_passes(result->verdict)) {
        record(item, result->verdict, NULL);
    } else {
        verdict_to_error(result->verdict, &refusal);
        record(item, NULL, &refusal);
    }
}

static void ask(Item *item)
{
    upb_Arena *arena = upb_Arena_New();
    FitQuestion question;
    berth_error refusal;
    item->is_due = false;
    item->judged_at = uv_now(item->offers->core->loop);
    item->is_asking = place_model(item->offers->core, item->model, &question, arena, &refusal);
    if (item->is_asking) {
        question.wants_largest = true;
        node_fit(item->offers->core->node, &question, on_verdict, item);
    } else {
        record(item, NULL, &refusal);
    }
    upb_Arena_Free(arena);
}

/* Where this machine keeps its files is nobody else's business. */
static Item *new_item(Offers *offers, const berth_v1_Model *model, const berth_v1_Model *identified)
{
    Item *item = BERTH_NEW(Item);
    upb_Arena *arena = upb_Arena_New();
    *item =
        (Item){offers, arena, BERTH_CLONE(Model, model, arena), berth_v1_Offer_new(arena), true};
    berth_v1_Model *shown = BERTH_CLONE(Model, identified, arena);
    size_t count = 0;
    const berth_v1_ModelFile *const *files = berth_model_files(shown, &count, arena);
    for (size_t i = 0; i < count; i++) {
        const char *path = berth_text_copy(arena, berth_v1_ModelFile_path(files[i])).data;
        berth_v1_ModelFile_set_path((berth_v1_ModelFile *)files[i], berth_text(path_name(path)));
    }
    if (berth_v1_ModelSource_has_folder(berth_v1_Model_source(shown))) {
        berth_v1_Model_clear_source(shown);
    }
    berth_v1_Offer_set_model(item->offer, shown);
    berth_v1_Offer_set_withheld(item->offer, berth_text(UNCHECKED));
    return item;
}

static bool is_still(const Item *item, const berth_v1_Model *model,
                     const berth_v1_Model *identified, upb_Arena *arena)
{
    berth_bytes then = BERTH_ENCODE(Model, item->model, arena);
    berth_bytes now = BERTH_ENCODE(Model, model, arena);
    return upb_StringView_IsEqual(offer_digest(item->offer), berth_v1_Model_digest(identified)) &&
           upb_StringView_IsEqual((upb_StringView){then.data, then.size},
                                  (upb_StringView){now.data, now.size});
}

static void look(Offers *offers)
{
    upb_Arena *arena = upb_Arena_New();
    List models = {0};
    List before = offers->items;
    offers->items = (List){0};
    catalog_list(offers->core->catalog, arena, &models);
    for (size_t i = 0; i < models.count; i++) {
        const berth_v1_Model *model = offers_identify(offers, models.items[i], arena);
        Item *item = model ? find(&before, berth_v1_Model_name(model)) : NULL;
        if (item && is_still(item, models.items[i], model, arena)) {
            list_remove(&before, item);
            list_add(&offers->items, item);
        } else if (model) {
            list_add(&offers->items, new_item(offers, models.items[i], model));
            note_change(offers);
        }
    }
    for (size_t i = 0; i < before.count; i++) {
        drop(before.items[i]);
        note_change(offers);
    }
    offers->catalog_revision = catalog_revision(offers->core->catalog);
    offers->next_full_look = uv_now(offers->core->loop) + FULL_LOOK_MS;
    list_free(&before);
    list_free(&models);
    upb_Arena_Free(arena);
}

void offers_doubt(Offers *offers)
{
    for (size_t i = 0; i < offers->items.count; i++) {
        ((Item *)offers->items.items[i])->is_due = true;
    }
}

static bool has_memory_changed(Offers *offers)
{
    Amounts now = node_capacity(offers->core->node);
    bool differs = false;
    for (size_t pool = 0; pool < POOLS; pool++) {
        uint64_t then = offers->capacity.bytes[pool];
        differs |= now.bytes[pool] > then + (then / 16) || now.bytes[pool] < then - (then / 16);
    }
    offers->capacity = differs ? now : offers->capacity;
    return differs;
}

void offers_refresh(Offers *offers)
{
    if (catalog_revision(offers->core->catalog) != offers->catalog_revision ||
        uv_now(offers->core->loop) >= offers->next_full_look) {
        look(offers);
    }
    if (has_memory_changed(offers)) {
        offers_doubt(offers);
    }
    for (size_t i = 0; i < offers->items.count; i++) {
        Item *item = offers->items.items[i];
        item->is_due |= berth_v1_Offer_refusal(item->offer).size &&
                        uv_now(offers->core->loop) - item->judged_at >= REFUSAL_LASTS_MS;
        if (item->is_due && !item->is_asking) {
            ask(item);
        }
    }
}

static void on_hashed(void *owner)
{
    ((Offers *)owner)->next_full_look = 0;
    offers_refresh(owner);
}

void offers_describe(Offers *offers, berth_v1_Announcement *state, upb_Arena *arena)
{
    CapabilityInput input = survey(offers, arena);
    input.shares_cpu = berth_v1_Settings_share_cpu(offers->core->settings);
    berth_v1_Offer **listed = NULL;
    if (offers->has_changed) {
        berth_v1_Inventory *inventory = berth_v1_Announcement_mutable_inventory(state, arena);
        berth_v1_Inventory_set_hardware(inventory, (berth_v1_HardwareProfile *)input.hardware);
        listed = berth_v1_Inventory_resize_offers(inventory, offers->items.count, arena);
    }
    for (size_t i = 0; i < offers->items.count; i++) {
        berth_v1_Offer *offer = ((Item *)offers->items.items[i])->offer;
        input.shares_cpu |=
            offer_is_open(offer) && placement_uses_cpu(berth_v1_Offer_placement(offer));
        if (listed) {
            listed[i] = offer;
        }
    }
    offers->has_changed = false;
    capabilities_derive(&input, state, arena);
}

Offers *offers_open(Core *core)
{
    Offers *offers = BERTH_NEW(Offers);
    *offers = (Offers){.core = core, .has_changed = true};
    offers->digests = digests_open(core->loop, on_hashed, offers);
    return offers;
}

void offers_close(Offers *offers)
{
    for (size_t i = 0; i < offers->items.count; i++) {
        drop(offers->items.items[i]);
    }
    digests_close(offers->digests);
    list_free(&offers->items);
    free(offers);
}

#include "dispatch/target.h"

#include "dispatch/offers.h"
#include "grid/lookup.h"

static Target target_of(Core *core, const berth_v1_Model *model, upb_Arena *arena)
{
    const berth_v1_Model *identified = core->offers && !berth_v1_Model_digest(model).size
                                           ? offers_identify(core->offers, model, arena)
                                           : model;
    return (Target){berth_v1_Model_name(model),
                    identified ? berth_v1_Model_digest(identified) : berth_text(""), model};
}

/* Its `model` is NULL, with the error, if this node has none. */
static Target find_here(Core *core, upb_StringView asked, const ModelReference *reference,
                        bool is_likely, upb_Arena *arena, berth_error *error)
{
    const berth_v1_Model *model = (is_likely ? catalog_find : catalog_find_known)(
        core->catalog, reference->name, arena, error);
    Target target = model ? target_of(core, model, arena) : (Target){0};
    if (!reference->digits.size || (model && reference_allows(reference, target.digest))) {
        return target;
    }
    /* A file's own name may look like NAME@DIGEST. */
    model = catalog_find_known(core->catalog, asked, arena, error);
    return model ? target_of(core, model, arena) : (Target){0};
}

/* A node that is away is no reason to say that there is no such model. */
static bool explain_miss(const Directory *directory, const ModelReference *reference,
                         berth_error *error)
{
    Lookup gone = lookup_model(&directory->departed, reference, true);
    return gone.offer && BERTH_FAIL(error, NO_ROUTE, "%.*s is on node '%.*s', which is away",
                                    BERTH_TEXT_ARGS(offer_name(gone.offer)),
                                    BERTH_TEXT_ARGS(listing_name(gone.listing)));
}

bool target_find(Core *core, upb_StringView asked, bool here_only, Target *target, upb_Arena *arena,
                 berth_error *error)
{
    ModelReference reference = reference_parse(asked);
    const Directory *directory = core->grid && !here_only ? grid_directory(core->grid) : NULL;
    Lookup there = directory ? lookup_model(&directory->listings, &reference, true) : (Lookup){0};
    *target = find_here(core, asked, &reference, !there.offer, arena, error);
    if (target->model && (!there.offer || name_match(berth_text_copy(arena, target->name).data,
                                                     reference.name) >= there.match)) {
        return true;
    }
    if (!there.offer) {
        return directory && explain_miss(directory, &reference, error);
    }
    Target theirs = {berth_text_copy(arena, offer_name(there.offer)),
                     berth_text_copy(arena, offer_digest(there.offer))};
    *target = target_find_again(core, &theirs, arena);
    return !there.is_ambiguous || lookup_explain(&directory->listings, &reference, error);
}

static bool is_same_copy(const berth_v1_Model *one, const berth_v1_Model *other)
{
    return other && berth_v1_Model_size_bytes(one) == berth_v1_Model_size_bytes(other) &&
           berth_v1_Model_modified_unix_nanos(one) == berth_v1_Model_modified_unix_nanos(other);
}

Target target_find_again(Core *core, const Target *before, upb_Arena *arena)
{
    const Listing *own =
        core->grid ? directory_get(grid_directory(core->grid), grid_own_id(core->grid)) : NULL;
    /* This node may have the files under another name. */
    const berth_v1_Offer *offer =
        own && !before->model ? listing_find_offer(own, before->digest) : NULL;
    berth_error ignored;
    const berth_v1_Model *model =
        offer || before->model
            ? catalog_find(core->catalog, offer ? offer_name(offer) : before->name, arena, &ignored)
            : NULL;
    Target now = model ? target_of(core, model, arena) : (Target){0};
    bool is_same = model && (before->digest.size && now.digest.size
                                 ? upb_StringView_IsEqual(now.digest, before->digest)
                                 : is_same_copy(model, before->model));
    return is_same ? now : (Target){before->name, before->digest};
}

const berth_v1_Model *target_find_own(Core *core, upb_StringView name, upb_Arena *arena,
                                      berth_error *error)
{
    const berth_v1_Model *model = catalog_find(core->catalog, name, arena, error);
    ModelReference reference = reference_parse(name);
    Lookup there = !model && core->grid
                       ? lookup_model(&grid_directory(core->grid)->listings, &reference, false)
                       : (Lookup){0};
    if (there.offer) {
        BERTH_FAIL(
            error, MODEL_NOT_FOUND, "%.*s is not on this machine; ask node '%.*s', or pull it",
            BERTH_TEXT_ARGS(offer_name(there.offer)), BERTH_TEXT_ARGS(listing_name(there.listing)));
    }
    return model;
}

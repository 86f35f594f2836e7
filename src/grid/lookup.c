#include "grid/lookup.h"

#include "model/checksum.h"

#include <stdio.h>
#include <string.h>

enum { LEAST_DIGITS = 8, SHOWN_DIGITS = 12 };

static upb_StringView digits_of(upb_StringView digest)
{
    size_t size = strlen(DIGEST_PREFIX);
    bool has_prefix = digest.size >= size && memcmp(digest.data, DIGEST_PREFIX, size) == 0;
    return has_prefix ? (upb_StringView){digest.data + size, digest.size - size} : digest;
}

ModelReference reference_parse(upb_StringView text)
{
    const char *at = text.size ? memrchr(text.data, '@', text.size) : NULL;
    size_t name_size = at ? (size_t)(at - text.data) : 0;
    upb_StringView digits =
        at ? digits_of((upb_StringView){at + 1, text.size - name_size - 1}) : berth_text("");
    bool is_digest = digits.size >= LEAST_DIGITS;
    for (size_t i = 0; i < digits.size; i++) {
        is_digest &= digits.data[i] && strchr("0123456789abcdef", digits.data[i]);
    }
    return is_digest ? (ModelReference){{text.data, name_size}, digits} : (ModelReference){text};
}

bool reference_allows(const ModelReference *reference, upb_StringView digest)
{
    upb_StringView digits = digits_of(digest);
    return !reference->digits.size ||
           (digits.size >= reference->digits.size &&
            memcmp(digits.data, reference->digits.data, reference->digits.size) == 0);
}

upb_StringView reference_to(const berth_v1_Offer *offer, upb_Arena *arena)
{
    upb_StringView digits = digits_of(offer_digest(offer));
    digits.size = digits.size < SHOWN_DIGITS ? digits.size : SHOWN_DIGITS;
    return berth_text_format(arena, "%.*s@%.*s", BERTH_TEXT_ARGS(offer_name(offer)),
                             BERTH_TEXT_ARGS(digits));
}

static NameMatch match_offer(const Listing *listing, const berth_v1_Offer *offer,
                             const ModelReference *reference)
{
    if (listing->latency_class == berth_v1_LATENCY_CLASS_LOCAL ||
        !reference_allows(reference, offer_digest(offer))) {
        return MATCH_NONE;
    }
    upb_StringView name = offer_name(offer);
    if (upb_StringView_IsEqual(name, reference->name)) {
        return MATCH_EXACT;
    }
    char full[1024];
    snprintf(full, sizeof full, "%.*s", BERTH_TEXT_ARGS(name));
    return name_match(full, reference->name);
}

Lookup lookup_model(const List *listings, const ModelReference *reference, bool to_run)
{
    Lookup best = {0};
    unsigned best_rank = 0;
    for (size_t i = 0; i < listings->count; i++) {
        size_t count = 0;
        const berth_v1_Offer *const *offers = listing_offers(listings->items[i], &count);
        for (size_t j = 0; j < count; j++) {
            NameMatch match = match_offer(listings->items[i], offers[j], reference);
            unsigned rank = match ? (2 * match) + (to_run && offer_is_open(offers[j])) : 0;
            if (rank > best_rank) {
                best = (Lookup){match, offers[j], listings->items[i]};
                best_rank = rank;
            } else if (rank && rank == best_rank) {
                best.is_ambiguous |=
                    !upb_StringView_IsEqual(offer_digest(offers[j]), offer_digest(best.offer));
            }
        }
    }
    return best;
}

bool lookup_explain(const List *listings, const ModelReference *reference, berth_error *error)
{
    NameMatch best = lookup_model(listings, reference, false).match;
    upb_Arena *arena = upb_Arena_New();
    berth_buffer choices = {0};
    for (size_t i = 0; i < listings->count; i++) {
        size_t count = 0;
        const berth_v1_Offer *const *offers = listing_offers(listings->items[i], &count);
        for (size_t j = 0; j < count; j++) {
            if (match_offer(listings->items[i], offers[j], reference) == best) {
                berth_buffer_format(&choices, "%s'%s' (on %.*s)", choices.size ? ", " : "",
                                    reference_to(offers[j], arena).data,
                                    BERTH_TEXT_ARGS(listing_name(listings->items[i])));
            }
        }
    }
    BERTH_FAIL(error, INVALID_REQUEST,
               "the grid's nodes have different files that '%.*s' could mean; ask for one of %s",
               BERTH_TEXT_ARGS(reference->name), choices.data);
    berth_buffer_free(&choices);
    upb_Arena_Free(arena);
    return false;
}

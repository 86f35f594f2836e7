/* Which of the other nodes' models a name means. */
#pragma once

#include "grid/directory.h"
#include "model/names.h"

/* NAME, or NAME@DIGEST. */
typedef struct {
    upb_StringView name;
    upb_StringView digits; /* The start of the digest, after "sha256:". Empty if none was given. */
} ModelReference;

ModelReference reference_parse(upb_StringView text);
bool reference_allows(const ModelReference *reference, upb_StringView digest);
/* NAME@DIGEST, short enough to type. */
upb_StringView reference_to(const berth_v1_Offer *offer, upb_Arena *arena);

typedef struct {
    NameMatch match;
    const berth_v1_Offer *offer; /* One of the best matches. */
    const Listing *listing;      /* Its node. */
    bool is_ambiguous;           /* They have different digests. */
} Lookup;

/* Among Listings, this node's own aside. With `to_run`, an offer that its node withholds counts
 * only where there is no other. */
Lookup lookup_model(const List *listings, const ModelReference *reference, bool to_run);

/* Fails with the NAME@DIGEST choices. */
bool lookup_explain(const List *listings, const ModelReference *reference, berth_error *error);

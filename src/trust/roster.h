/* Signing, checking and searching a Roster. No I/O. */
#pragma once

#include "trust/trust.h"

/* Returns an encoded SignedRoster. */
berth_bytes roster_sign(const berth_v1_Roster *roster, upb_StringView authority_key,
                        upb_Arena *arena);
/* NULL unless the authority of the identity's grid signed it. */
berth_v1_Roster *roster_verify(berth_bytes signed_roster, const berth_v1_Identity *identity,
                               upb_Arena *arena);

const berth_v1_Member *roster_authority(const berth_v1_Roster *roster);
const berth_v1_Member *roster_find(const berth_v1_Roster *roster, const char *name);
void roster_add(berth_v1_Roster *roster, const berth_v1_Member *member, upb_Arena *arena);
void roster_remove(berth_v1_Roster *roster, const berth_v1_Member *member, upb_Arena *arena);

/* Whether its certificate, key and name belong together. */
bool identity_is_sound(const berth_v1_Identity *identity);

/* For the name of a member or of a key; `what` says which. */
bool name_check(const char *name, const char *what, berth_error *error);

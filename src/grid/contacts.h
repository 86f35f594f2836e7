/* Where the members were last known to listen. Nodes pass it on to each other, and keep it over a
 * restart. It says only where to dial: a node counts as there once it answers for itself. */
#pragma once

#include "trust/trust.h"

#include <berth/v1/peer.upb.h>

enum { MOST_ADDRESSES = 32 };

typedef struct {
    upb_Arena *arena;
    berth_v1_AddressBook *book;
} Contacts;

/* A file that is missing or cannot be read gives an empty book, which fills again. */
void contacts_load(Contacts *contacts);
void contacts_save(const Contacts *contacts);
void contacts_free(Contacts *contacts);

const berth_v1_Contact *contacts_find(const Contacts *contacts, upb_StringView member_id);

/* Returns whether it changed anything. A member's own word holds; hearsay must be newer. */
bool contacts_learn(Contacts *contacts, const berth_v1_Contact *contact, bool is_first_hand);
void contacts_forget(Contacts *contacts, upb_StringView member_id);

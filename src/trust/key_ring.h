/* Searching and changing a KeyRing. No I/O. A ring that is only read may be NULL. */
#pragma once

#include "trust/trust.h"

bool key_ring_is_required(const berth_v1_KeyRing *ring);
const berth_v1_ApiKey *key_ring_find_name(const berth_v1_KeyRing *ring, upb_StringView name);
const berth_v1_ApiKey *key_ring_find_hash(const berth_v1_KeyRing *ring, const char *sha256);

/* Keys are required from then on. */
void key_ring_add(berth_v1_KeyRing *ring, berth_v1_ApiKey *key, upb_Arena *arena);
void key_ring_remove(berth_v1_KeyRing *ring, upb_StringView name, upb_Arena *arena);
/* Keys are no longer required. */
void key_ring_clear(berth_v1_KeyRing *ring);
/* Adds the keys whose names are free, and the requirement. The two then share those keys. */
void key_ring_merge(berth_v1_KeyRing *into, berth_v1_KeyRing *from, upb_Arena *arena);

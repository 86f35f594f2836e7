#include "trust/key_ring.h"

#include "trust/secret.h"

bool key_ring_is_required(const berth_v1_KeyRing *ring)
{
    return ring && berth_v1_KeyRing_keys_required(ring);
}

const berth_v1_ApiKey *key_ring_find_name(const berth_v1_KeyRing *ring, upb_StringView name)
{
    size_t count = 0;
    const berth_v1_ApiKey *const *keys = ring ? berth_v1_KeyRing_keys(ring, &count) : NULL;
    for (size_t i = 0; i < count; i++) {
        if (berth_text_compare(berth_v1_ApiKey_name(keys[i]), name) == 0) {
            return keys[i];
        }
    }
    return NULL;
}

const berth_v1_ApiKey *key_ring_find_hash(const berth_v1_KeyRing *ring, const char *sha256)
{
    size_t count = 0;
    const berth_v1_ApiKey *const *keys = ring ? berth_v1_KeyRing_keys(ring, &count) : NULL;
    for (size_t i = 0; i < count; i++) {
        if (secret_is(berth_v1_ApiKey_sha256(keys[i]), sha256)) {
            return keys[i];
        }
    }
    return NULL;
}

void key_ring_add(berth_v1_KeyRing *ring, berth_v1_ApiKey *key, upb_Arena *arena)
{
    size_t count = 0;
    berth_v1_KeyRing_keys(ring, &count);
    berth_v1_KeyRing_resize_keys(ring, count + 1, arena)[count] = key;
    berth_v1_KeyRing_set_keys_required(ring, true);
}

void key_ring_remove(berth_v1_KeyRing *ring, upb_StringView name, upb_Arena *arena)
{
    size_t count = 0;
    berth_v1_ApiKey **keys = berth_v1_KeyRing_mutable_keys(ring, &count);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (berth_text_compare(berth_v1_ApiKey_name(keys[i]), name) != 0) {
            keys[kept++] = keys[i];
        }
    }
    berth_v1_KeyRing_resize_keys(ring, kept, arena);
}

void key_ring_clear(berth_v1_KeyRing *ring)
{
    berth_v1_KeyRing_clear_keys(ring);
    berth_v1_KeyRing_set_keys_required(ring, false);
}

void key_ring_merge(berth_v1_KeyRing *into, berth_v1_KeyRing *from, upb_Arena *arena)
{
    size_t count = 0;
    berth_v1_ApiKey **keys = berth_v1_KeyRing_mutable_keys(from, &count);
    for (size_t i = 0; i < count; i++) {
        if (!key_ring_find_name(into, berth_v1_ApiKey_name(keys[i]))) {
            key_ring_add(into, keys[i], arena);
        }
    }
    if (key_ring_is_required(from)) {
        berth_v1_KeyRing_set_keys_required(into, true);
    }
}

#include "trust/keys.h"

#include "trust/key_ring.h"
#include "trust/records.h"
#include "trust/roster.h"
#include "trust/secret.h"

#include <time.h>

#define DEED "change the grid's API keys"

enum { KEY_BYTES = 24 };

const char *keys_generate(upb_Arena *arena)
{
    return berth_text_format(arena, "berth-%s", secret_random(KEY_BYTES).text).data;
}

static berth_v1_KeyRing *grid_ring(Records *records)
{
    return berth_v1_Roster_mutable_key_ring(records->roster, records->arena);
}

static bool add(Records *records, const char *name, const char *key, bool admin, berth_error *error)
{
    Credentials authority;
    if (records->roster && !records_authority(records, DEED, &authority, error)) {
        return false;
    }
    berth_v1_KeyRing *ring = records->roster ? grid_ring(records) : records->local_keys;
    if (key_ring_find_name(ring, berth_text(name))) {
        return BERTH_FAIL(error, DUPLICATE,
                          "there is a key '%s' already; choose another name, or remove that one "
                          "with 'berth key rm'",
                          name);
    }
    Hex hash = secret_sha256(berth_text(key));
    berth_v1_ApiKey *entry = berth_v1_ApiKey_new(records->arena);
    berth_v1_ApiKey_set_name(entry, berth_text(name));
    berth_v1_ApiKey_set_sha256(entry, berth_text_copy(records->arena, berth_text(hash.text)));
    berth_v1_ApiKey_set_admin(entry, admin);
    berth_v1_ApiKey_set_created_unix_seconds(entry, time(NULL));
    key_ring_add(ring, entry, records->arena);
    return records->roster ? records_publish_roster(records, &authority, error)
                           : records_save_local_keys(records, error);
}

const char *keys_add(const char *name, bool admin, upb_Arena *arena, berth_error *error)
{
    const char *key = keys_generate(arena);
    Records records = {0};
    bool ok = name_check(name, "key", error) && records_edit(&records, error) &&
              add(&records, name, key, admin, error);
    records_free(&records);
    return ok ? key : NULL;
}

static bool remove_one(Records *records, upb_StringView name, berth_error *error)
{
    bool is_local = key_ring_find_name(records->local_keys, name);
    bool is_grids = key_ring_find_name(records_grid_keys(records), name);
    if (!is_local && !is_grids) {
        return BERTH_FAIL(error, NOT_FOUND, "there is no key '%s'; 'berth key ls' lists them",
                          name.data);
    }
    if (is_local) {
        key_ring_remove(records->local_keys, name, records->arena);
        if (!records_save_local_keys(records, error)) {
            return false;
        }
    }
    /* The authority has a key in both places if making the grid was cut short. */
    if (!is_grids || (is_local && !records_have_authority(records->arena))) {
        return true;
    }
    Credentials authority;
    key_ring_remove(grid_ring(records), name, records->arena);
    return records_authority(records, DEED, &authority, error) &&
           records_publish_roster(records, &authority, error);
}

bool keys_remove(const char *name, berth_error *error)
{
    Records records = {0};
    bool ok = records_edit(&records, error) && remove_one(&records, berth_text(name), error);
    records_free(&records);
    return ok;
}

bool keys_remove_all(berth_error *error)
{
    Records records = {0};
    bool ok = records_edit(&records, error);
    if (ok && key_ring_is_required(records_grid_keys(&records))) {
        Credentials authority;
        key_ring_clear(grid_ring(&records));
        ok = records_authority(&records, DEED, &authority, error) &&
             records_publish_roster(&records, &authority, error);
    }
    if (ok) {
        key_ring_clear(records.local_keys);
        ok = records_save_local_keys(&records, error);
    }
    records_free(&records);
    return ok;
}

static void list_ring(berth_v1_KeyList *list, const berth_v1_KeyRing *ring, bool is_local,
                      upb_Arena *arena)
{
    size_t count = 0;
    const berth_v1_ApiKey *const *keys = ring ? berth_v1_KeyRing_keys(ring, &count) : NULL;
    for (size_t i = 0; i < count; i++) {
        berth_v1_ListedKey *listed = berth_v1_KeyList_add_keys(list, arena);
        berth_v1_ListedKey_set_name(listed, berth_text_copy(arena, berth_v1_ApiKey_name(keys[i])));
        berth_v1_ListedKey_set_admin(listed, berth_v1_ApiKey_admin(keys[i]));
        berth_v1_ListedKey_set_local(listed, is_local);
        berth_v1_ListedKey_set_created_unix_seconds(listed,
                                                    berth_v1_ApiKey_created_unix_seconds(keys[i]));
    }
}

const berth_v1_KeyList *keys_list(upb_Arena *arena, berth_error *error)
{
    Records records = {0};
    berth_v1_KeyList *list = records_read(&records, error) ? berth_v1_KeyList_new(arena) : NULL;
    if (list) {
        list_ring(list, records_grid_keys(&records), false, arena);
        list_ring(list, records.local_keys, true, arena);
        berth_v1_KeyList_set_keys_required(list, records_require_key(&records));
    }
    records_free(&records);
    return list;
}

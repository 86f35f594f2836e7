#include "trust/trust.h"

#include "base/files.h"
#include "base/log.h"
#include "trust/key_ring.h"
#include "trust/records.h"
#include "trust/roster.h"

#include <stdlib.h>
#include <string.h>

struct Trust {
    upb_Arena *arena;
    const char *home;
    Records records;
    Stamp stamp;
    uint64_t revision;
};

Trust *trust_open(berth_error *error)
{
    Trust *trust = BERTH_NEW(Trust);
    trust->arena = upb_Arena_New();
    trust->home = berth_home(trust->arena);
    trust->stamp = records_stamp(trust->home);
    trust->revision = 1;
    if (!records_read(&trust->records, error)) {
        trust_close(trust);
        return NULL;
    }
    return trust;
}

void trust_close(Trust *trust)
{
    if (trust) {
        records_free(&trust->records);
        upb_Arena_Free(trust->arena);
        free(trust);
    }
}

/* Takes the roster, into memory, if it is of this grid and newer. Returns whether. */
static bool advance(Records *records, berth_bytes signed_roster)
{
    if (!records->identity) {
        return false;
    }
    /* Apart, so that those that are turned down take up no memory. */
    upb_Arena *arena = upb_Arena_New();
    const berth_v1_Roster *roster = roster_verify(signed_roster, records->identity, arena);
    bool is_newer =
        roster && berth_v1_Roster_version(roster) > berth_v1_Roster_version(records->roster);
    if (is_newer) {
        upb_StringView copy = berth_text_copy(
            records->arena, (upb_StringView){signed_roster.data, signed_roster.size});
        records->signed_roster = (berth_bytes){copy.data, copy.size};
        records->roster = BERTH_CLONE(Roster, roster, records->arena);
    }
    upb_Arena_Free(arena);
    return is_newer;
}

static bool is_same_member(const berth_v1_Identity *a, const berth_v1_Identity *b)
{
    return a && b &&
           berth_text_compare(berth_v1_Identity_certificate(a), berth_v1_Identity_certificate(b)) ==
               0;
}

static void replace_records(Trust *trust, Records *fresh)
{
    records_unlock(fresh);
    records_free(&trust->records);
    trust->records = *fresh;
    *fresh = (Records){0};
}

void trust_refresh(Trust *trust)
{
    Stamp stamp = records_stamp(trust->home);
    if (memcmp(&stamp, &trust->stamp, sizeof stamp) == 0) {
        return;
    }
    trust->stamp = stamp;
    Records fresh = {0};
    berth_error error;
    if (records_read(&fresh, &error)) {
        /* The file is behind if an adopted roster could not be stored. */
        advance(&fresh, trust->records.signed_roster);
        replace_records(trust, &fresh);
        trust->revision++;
    } else {
        log_error("%s; the earlier members and keys stay in force", error.message);
    }
    records_free(&fresh);
}

bool trust_adopt(Trust *trust, berth_bytes signed_roster)
{
    berth_bytes known = trust->records.signed_roster;
    /* Nearly every roster that arrives is the one that is here. */
    bool is_known = signed_roster.size == known.size &&
                    (!known.size || memcmp(signed_roster.data, known.data, known.size) == 0);
    if (is_known || !advance(&trust->records, signed_roster)) {
        return false;
    }
    trust->revision++;
    /* Meanwhile another process may have stored a newer one still, or left the grid. */
    Records fresh = {0};
    berth_error error;
    if (!records_edit(&fresh, &error) ||
        (advance(&fresh, signed_roster) && !records_save_roster(&fresh, &error))) {
        log_error("%s; the grid's new roster holds only until Berth stops", error.message);
    } else if (is_same_member(fresh.identity, trust->records.identity)) {
        trust->stamp = records_stamp(trust->home);
        replace_records(trust, &fresh);
    }
    records_free(&fresh);
    return true;
}

uint64_t trust_revision(const Trust *trust)
{
    return trust->revision;
}

const berth_v1_Identity *trust_identity(const Trust *trust)
{
    return trust->records.identity;
}

const berth_v1_Roster *trust_roster(const Trust *trust)
{
    return trust->records.roster;
}

berth_bytes trust_signed_roster(const Trust *trust)
{
    return trust->records.signed_roster;
}

bool trust_requires_key(const Trust *trust)
{
    return records_require_key(&trust->records);
}

const berth_v1_ApiKey *trust_find_key(const Trust *trust, const char *sha256)
{
    const berth_v1_ApiKey *key = key_ring_find_hash(records_grid_keys(&trust->records), sha256);
    return key ? key : key_ring_find_hash(trust->records.local_keys, sha256);
}

/* The files of membership and API keys.
 *
 * Whoever changes them holds BERTH_HOME/trust.lock from before reading until after writing, and
 * readers share that lock. A file is replaced in one step, and the grid's folder comes and goes in
 * one step. */
#pragma once

#include "trust/certificate.h"
#include "trust/trust.h"

/* All zeros before the first call, and records_free() after the last, whatever failed. */
typedef struct {
    upb_Arena *arena;
    int lock;
    bool is_locked;
    berth_v1_KeyRing *local_keys;
    /* NULL or empty outside a grid. */
    berth_v1_Identity *identity;
    berth_v1_Roster *roster;
    berth_bytes signed_roster;
} Records;

/* Reads all but the authority's key. It writes nothing, and holds no lock afterwards. */
bool records_read(Records *records, berth_error *error);
/* Reads the same, and keeps others out. If only the grid's files fail, `local_keys` is set. */
bool records_edit(Records *records, berth_error *error);
void records_unlock(Records *records);
void records_free(Records *records);

/* Differs after any change to the files. */
typedef struct {
    uint64_t numbers[3][3];
} Stamp;
Stamp records_stamp(const char *home);

/* NULL if there are none. */
const berth_v1_KeyRing *records_grid_keys(const Records *records);
bool records_require_key(const Records *records);

bool records_have_grid(upb_Arena *arena);
bool records_have_authority(upb_Arena *arena);
/* On any other machine it fails, and says where to go in order to `deed`. */
bool records_authority(const Records *records, const char *deed, Credentials *authority,
                       berth_error *error);

/* The rest need records_edit(). */

bool records_save_local_keys(const Records *records, berth_error *error);
bool records_save_roster(const Records *records, berth_error *error);
/* Signs `roster` as its next version, and saves it. */
bool records_publish_roster(Records *records, const Credentials *authority, berth_error *error);
/* Stores `identity`, `signed_roster` and, unless that is NULL, the authority's key. */
bool records_create_grid(const Records *records, const Credentials *authority, berth_error *error);
bool records_delete_grid(const Records *records, berth_error *error);

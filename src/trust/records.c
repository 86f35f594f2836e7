#include "trust/records.h"

#include "base/files.h"
#include "trust/key_ring.h"
#include "trust/membership.h"
#include "trust/record_file.h"
#include "trust/roster.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#define GRID "grid"
#define DRAFT "grid.draft"
#define IDENTITY "/identity.json"
#define ROSTER "/roster.json"
#define AUTHORITY "/authority.json"
#define KEYS "keys.json"
#define LOCK "trust.lock"

#define GRID_REMEDY "run 'berth grid leave' and join again"
#define AUTHORITY_REMEDY "run 'berth grid leave --force' and make a new grid"
#define KEYS_REMEDY "delete it and add the keys again"

static const char *at_home(upb_Arena *arena, const char *name)
{
    return path_join(arena, berth_home(arena), name);
}

const char *membership_folder(upb_Arena *arena)
{
    return at_home(arena, GRID);
}

/* A folder that may not be entered must not pass for an empty one. */
static bool may_be_in_grid_folder(upb_Arena *arena, const char *name)
{
    return file_status(membership_folder(arena)).is_folder &&
           (access(at_home(arena, name), F_OK) == 0 || errno != ENOENT);
}

bool records_have_authority(upb_Arena *arena)
{
    return may_be_in_grid_folder(arena, GRID AUTHORITY);
}

bool records_have_grid(upb_Arena *arena)
{
    return may_be_in_grid_folder(arena, GRID IDENTITY) || records_have_authority(arena);
}

Stamp records_stamp(const char *home)
{
    static const char *const WATCHED[] = {GRID IDENTITY, GRID ROSTER, KEYS};
    Stamp stamp = {0};
    for (size_t i = 0; i < COUNT_OF(WATCHED); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", home, WATCHED[i]);
        uv_fs_t request;
        if (uv_fs_stat(NULL, &request, path, NULL) == 0) {
            /* Two writes can fall in one tick of the clock, but a replacement has a new inode. */
            const uv_stat_t *found = &request.statbuf;
            stamp.numbers[i][0] = found->st_ino;
            stamp.numbers[i][1] = found->st_size;
            stamp.numbers[i][2] = (found->st_ctim.tv_sec * 1000000000) + found->st_ctim.tv_nsec;
        }
        uv_fs_req_cleanup(&request);
    }
    return stamp;
}

static bool read_local_keys(Records *records, berth_error *error)
{
    upb_Arena *arena = records->arena;
    const char *path = at_home(arena, KEYS);
    berth_v1_KeyFile *file = file_status(path).exists
                                 ? RECORD_READ(KeyFile, path, KEYS_REMEDY, arena, error)
                                 : berth_v1_KeyFile_new(arena);
    records->local_keys = file ? berth_v1_KeyFile_mutable_key_ring(file, arena) : NULL;
    return file != NULL;
}

static bool read_grid(Records *records, berth_error *error)
{
    upb_Arena *arena = records->arena;
    const char *remedy = records_have_authority(arena) ? AUTHORITY_REMEDY : GRID_REMEDY;
    const char *path = at_home(arena, GRID IDENTITY);
    berth_v1_Identity *identity = RECORD_READ(Identity, path, remedy, arena, error);
    if (!identity || !(identity_is_sound(identity) || record_is_damaged(path, remedy, error))) {
        return false;
    }
    path = at_home(arena, GRID ROSTER);
    const berth_v1_RosterFile *file = RECORD_READ(RosterFile, path, remedy, arena, error);
    if (!file) {
        return false;
    }
    upb_StringView stored = berth_v1_RosterFile_signed_roster(file);
    records->signed_roster = (berth_bytes){stored.data, stored.size};
    records->roster = roster_verify(records->signed_roster, identity, arena);
    records->identity = records->roster ? identity : NULL;
    return records->roster || record_is_damaged(path, remedy, error);
}

static bool read_all(Records *records, berth_error *error)
{
    return read_local_keys(records, error) &&
           (!records_have_grid(records->arena) || read_grid(records, error));
}

/* flock(), unlike fcntl(), also keeps out other threads of this process. */
static bool take_lock(Records *records, int flags, int kind, berth_error *error)
{
    const char *path = at_home(records->arena, LOCK);
    int file = open(path, flags | O_CLOEXEC, S_IRUSR | S_IWUSR);
    int status = -1;
    while (file >= 0 && (status = flock(file, kind)) != 0 && errno == EINTR) {
    }
    records->lock = file;
    records->is_locked = file >= 0;
    return status == 0 || BERTH_FAIL(error, IO, "cannot lock %s: %s", path, strerror(errno));
}

void records_unlock(Records *records)
{
    if (records->is_locked) {
        /* Closing is not enough while a child that was just forked has the descriptor too. */
        flock(records->lock, LOCK_UN);
        close(records->lock);
    }
    records->is_locked = false;
}

bool records_read(Records *records, berth_error *error)
{
    records->arena = upb_Arena_New();
    /* With no lock file, there has been no writer. */
    berth_error ignored;
    take_lock(records, O_RDONLY, LOCK_SH, &ignored);
    bool ok = read_all(records, error);
    records_unlock(records);
    return ok;
}

bool records_edit(Records *records, berth_error *error)
{
    upb_Arena *arena = records->arena = upb_Arena_New();
    /* A draft is what a crash left, and may hold a key. */
    return folder_make(berth_home(arena), error) &&
           take_lock(records, O_RDWR | O_CREAT, LOCK_EX, error) &&
           folder_remove(at_home(arena, DRAFT), error) && read_all(records, error);
}

void records_free(Records *records)
{
    records_unlock(records);
    if (records->arena) {
        upb_Arena_Free(records->arena);
    }
    *records = (Records){0};
}

const berth_v1_KeyRing *records_grid_keys(const Records *records)
{
    return records->roster ? berth_v1_Roster_key_ring(records->roster) : NULL;
}

bool records_require_key(const Records *records)
{
    return key_ring_is_required(records->local_keys) ||
           key_ring_is_required(records_grid_keys(records));
}

bool records_authority(const Records *records, const char *deed, Credentials *authority,
                       berth_error *error)
{
    if (!records->identity) {
        return BERTH_FAIL(error, NOT_FOUND,
                          "this machine is in no grid; 'berth grid init' makes one");
    }
    const berth_v1_Member *holder = roster_authority(records->roster);
    const berth_v1_Member *self = berth_v1_Identity_member(records->identity);
    if (berth_text_compare(berth_v1_Member_id(holder), berth_v1_Member_id(self)) != 0) {
        return BERTH_FAIL(error, FORBIDDEN,
                          "only '%.*s', which holds the grid's key, can %s; run this there",
                          BERTH_TEXT_ARGS(berth_v1_Member_name(holder)), deed);
    }
    upb_Arena *arena = records->arena;
    const char *path = at_home(arena, GRID AUTHORITY);
    const berth_v1_AuthorityFile *file =
        RECORD_READ(AuthorityFile, path, AUTHORITY_REMEDY, arena, error);
    if (!file) {
        return false;
    }
    *authority = (Credentials){berth_v1_Identity_authority_certificate(records->identity),
                               berth_v1_AuthorityFile_private_key(file)};
    /* With a wrong key it would replace the roster by one that nobody accepts. */
    berth_bytes trial = roster_sign(records->roster, authority->private_key, arena);
    return roster_verify(trial, records->identity, arena) ||
           record_is_damaged(path, AUTHORITY_REMEDY, error);
}

bool records_save_local_keys(const Records *records, berth_error *error)
{
    const char *path = at_home(records->arena, KEYS);
    if (!berth_v1_KeyRing_keys_required(records->local_keys)) {
        return folder_remove(path, error);
    }
    berth_v1_KeyFile *file = berth_v1_KeyFile_new(records->arena);
    berth_v1_KeyFile_set_version(file, RECORD_VERSION);
    berth_v1_KeyFile_set_key_ring(file, records->local_keys);
    return RECORD_WRITE(KeyFile, file, path, error);
}

static bool write_roster(const Records *records, const char *name, berth_error *error)
{
    berth_v1_RosterFile *file = berth_v1_RosterFile_new(records->arena);
    berth_v1_RosterFile_set_version(file, RECORD_VERSION);
    berth_v1_RosterFile_set_signed_roster(
        file, (upb_StringView){records->signed_roster.data, records->signed_roster.size});
    return RECORD_WRITE(RosterFile, file, at_home(records->arena, name), error);
}

bool records_save_roster(const Records *records, berth_error *error)
{
    return write_roster(records, GRID ROSTER, error);
}

bool records_publish_roster(Records *records, const Credentials *authority, berth_error *error)
{
    berth_v1_Roster_set_version(records->roster, berth_v1_Roster_version(records->roster) + 1);
    records->signed_roster = roster_sign(records->roster, authority->private_key, records->arena);
    return records_save_roster(records, error);
}

static bool move(upb_Arena *arena, const char *from, const char *to, berth_error *error)
{
    if (rename(at_home(arena, from), at_home(arena, to)) != 0) {
        const char *cause = strerror(errno);
        return BERTH_FAIL(error, IO, "cannot rename %s: %s", at_home(arena, from), cause);
    }
    record_settle(at_home(arena, to));
    return true;
}

static bool write_authority(const Credentials *authority, upb_Arena *arena, berth_error *error)
{
    berth_v1_AuthorityFile *file = berth_v1_AuthorityFile_new(arena);
    berth_v1_AuthorityFile_set_version(file, RECORD_VERSION);
    berth_v1_AuthorityFile_set_private_key(file, authority->private_key);
    return RECORD_WRITE(AuthorityFile, file, at_home(arena, DRAFT AUTHORITY), error);
}

bool records_create_grid(const Records *records, const Credentials *authority, berth_error *error)
{
    upb_Arena *arena = records->arena;
    /* A node that was still running may have written to the folder of a grid that was left. */
    bool ok = folder_make(at_home(arena, DRAFT), error) &&
              (!authority || write_authority(authority, arena, error)) &&
              RECORD_WRITE(Identity, records->identity, at_home(arena, DRAFT IDENTITY), error) &&
              write_roster(records, DRAFT ROSTER, error) &&
              folder_remove(membership_folder(arena), error) && move(arena, DRAFT, GRID, error);
    berth_error ignored;
    folder_remove(at_home(arena, DRAFT), &ignored);
    return ok;
}

bool records_delete_grid(const Records *records, berth_error *error)
{
    return move(records->arena, GRID, DRAFT, error) &&
           folder_remove(at_home(records->arena, DRAFT), error);
}

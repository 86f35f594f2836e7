#include "trust/membership.h"

#include "trust/key_ring.h"
#include "trust/record_file.h"
#include "trust/records.h"
#include "trust/roster.h"
#include "trust/secret.h"
#include "trust/token.h"

enum { ID_BYTES = 16, SECRET_BYTES = 32 };

static bool check_outside_grid(upb_Arena *arena, berth_error *error)
{
    return !records_have_grid(arena) ||
           BERTH_FAIL(error, DUPLICATE,
                      "this machine is in a grid already; 'berth grid leave' takes it out");
}

/* Makes an identity, and puts its member on the roster. */
static berth_v1_Identity *enrol(Records *records, const Credentials *authority, const char *name,
                                upb_StringView secret, berth_error *error)
{
    upb_Arena *arena = records->arena;
    upb_StringView id = berth_text_copy(arena, berth_text(secret_random(ID_BYTES).text));
    Credentials credentials;
    if (!certificate_issue(authority, id.data, &credentials, arena, error)) {
        return NULL;
    }
    berth_v1_Identity *identity = berth_v1_Identity_new(arena);
    berth_v1_Identity_set_version(identity, RECORD_VERSION);
    berth_v1_Identity_set_authority_certificate(identity, authority->certificate);
    berth_v1_Identity_set_certificate(identity, credentials.certificate);
    berth_v1_Identity_set_private_key(identity, credentials.private_key);
    berth_v1_Identity_set_secret(identity, secret);
    berth_v1_Member *member = berth_v1_Identity_mutable_member(identity, arena);
    berth_v1_Member_set_name(member, berth_text(name));
    berth_v1_Member_set_id(member, id);
    roster_add(records->roster, member, arena);
    return identity;
}

static bool found(Records *records, const char *name, berth_error *error)
{
    upb_Arena *arena = records->arena;
    const char *grid = berth_text_format(arena, "Berth grid %s", secret_random(ID_BYTES).text).data;
    Credentials authority;
    if (!check_outside_grid(arena, error) ||
        !certificate_issue(NULL, grid, &authority, arena, error)) {
        return false;
    }
    char *secret = upb_Arena_Malloc(arena, SECRET_BYTES);
    secret_fill(secret, SECRET_BYTES);
    records->roster = berth_v1_Roster_new(arena);
    records->identity =
        enrol(records, &authority, name, (upb_StringView){secret, SECRET_BYTES}, error);
    berth_v1_Roster_set_version(records->roster, 1);
    key_ring_merge(berth_v1_Roster_mutable_key_ring(records->roster, arena), records->local_keys,
                   arena);
    key_ring_clear(records->local_keys);
    records->signed_roster = roster_sign(records->roster, authority.private_key, arena);
    /* In this order, a crash leaves the keys in both places and not in neither. */
    return records->identity && records_create_grid(records, &authority, error) &&
           records_save_local_keys(records, error);
}

bool membership_found(const char *name, berth_error *error)
{
    Records records = {0};
    bool ok = name_check(name, "member", error) && records_edit(&records, error) &&
              found(&records, name, error);
    records_free(&records);
    return ok;
}

static berth_v1_Identity *invite(Records *records, const char *name, berth_error *error)
{
    Credentials authority;
    if (!records_authority(records, "invite", &authority, error)) {
        return NULL;
    }
    if (roster_find(records->roster, name)) {
        BERTH_FAIL(error, DUPLICATE,
                   "the grid has a member '%s' already; choose another name, or remove that one "
                   "with 'berth grid remove'",
                   name);
        return NULL;
    }
    berth_v1_Identity *identity =
        enrol(records, &authority, name, berth_v1_Identity_secret(records->identity), error);
    return identity && records_publish_roster(records, &authority, error) ? identity : NULL;
}

const char *membership_invite(const char *name, const upb_StringView *addresses, size_t count,
                              upb_Arena *arena, berth_error *error)
{
    Records records = {0};
    berth_v1_Identity *identity = name_check(name, "member", error) && records_edit(&records, error)
                                      ? invite(&records, name, error)
                                      : NULL;
    const char *token = NULL;
    if (identity) {
        for (size_t i = 0; i < count; i++) {
            berth_v1_Identity_add_addresses(identity, berth_text_mend(records.arena, addresses[i]),
                                            records.arena);
        }
        berth_v1_Invitation *content = berth_v1_Invitation_new(records.arena);
        berth_v1_Invitation_set_identity(content, identity);
        berth_v1_Invitation_set_signed_roster(
            content, (upb_StringView){records.signed_roster.data, records.signed_roster.size});
        token = token_write(BERTH_ENCODE(Invitation, content, records.arena), arena);
    }
    records_free(&records);
    return token;
}

/* A node may serve under another name than its member's, and then the status shows only that. */
static bool explain_no_member(const berth_v1_Roster *roster, const char *name, berth_error *error)
{
    berth_buffer names = {0};
    size_t count = 0;
    const berth_v1_Member *const *members = berth_v1_Roster_members(roster, &count);
    for (size_t i = 0; i < count; i++) {
        berth_buffer_format(&names, "%s'%.*s'", i ? ", " : "",
                            BERTH_TEXT_ARGS(berth_v1_Member_name(members[i])));
    }
    BERTH_FAIL(error, NOT_FOUND, "the grid has no member '%s'; it has %s", name, names.data);
    berth_buffer_free(&names);
    return false;
}

static bool expel(Records *records, const char *name, berth_error *error)
{
    Credentials authority;
    if (!records_authority(records, "remove a member", &authority, error)) {
        return false;
    }
    const berth_v1_Member *member = roster_find(records->roster, name);
    if (!member) {
        return explain_no_member(records->roster, name, error);
    }
    if (member == roster_authority(records->roster)) {
        return BERTH_FAIL(error, FORBIDDEN,
                          "'%s' holds the grid's key, and cannot be removed; 'berth grid leave' "
                          "gives the grid up",
                          name);
    }
    roster_remove(records->roster, member, records->arena);
    return records_publish_roster(records, &authority, error);
}

bool membership_remove(const char *name, berth_error *error)
{
    Records records = {0};
    bool ok = records_edit(&records, error) && expel(&records, name, error);
    records_free(&records);
    return ok;
}

static bool check_invitation(const Invitation *invitation, upb_Arena *arena, berth_error *error)
{
    const berth_v1_Identity *identity = invitation->identity;
    return (identity && berth_v1_Identity_version(identity) == RECORD_VERSION &&
            identity_is_sound(identity) &&
            roster_verify(invitation->signed_roster, identity, arena)) ||
           token_is_damaged(error);
}

bool membership_read_token(const char *token, Invitation *invitation, upb_Arena *arena,
                           berth_error *error)
{
    berth_bytes bytes;
    if (!token_read(token, &bytes, arena, error)) {
        return false;
    }
    const berth_v1_Invitation *content = BERTH_DECODE(Invitation, bytes, arena);
    if (!content) {
        return token_is_damaged(error);
    }
    upb_StringView roster = berth_v1_Invitation_signed_roster(content);
    *invitation = (Invitation){berth_v1_Invitation_identity(content), {roster.data, roster.size}};
    return check_invitation(invitation, arena, error) && check_outside_grid(arena, error);
}

bool membership_join(const Invitation *invitation, berth_error *error)
{
    Records records = {0};
    bool ok = records_edit(&records, error) && check_outside_grid(records.arena, error) &&
              check_invitation(invitation, records.arena, error);
    if (ok) {
        records.identity = BERTH_CLONE(Identity, invitation->identity, records.arena);
        records.signed_roster = invitation->signed_roster;
        ok = records_create_grid(&records, NULL, error);
    }
    records_free(&records);
    return ok;
}

/* The roster is NULL here if the grid's files cannot be read, and then the worst is assumed. */
static bool leave(Records *records, bool force, berth_error *error)
{
    upb_Arena *arena = records->arena;
    berth_v1_Roster *roster = records->roster;
    if (!records_have_grid(arena)) {
        return BERTH_FAIL(error, NOT_FOUND, "this machine is in no grid");
    }
    size_t members = SIZE_MAX;
    if (roster) {
        berth_v1_Roster_members(roster, &members);
    }
    bool is_authority = records_have_authority(arena);
    if (is_authority && members > 1 && !force) {
        return BERTH_FAIL(error, FORBIDDEN,
                          "this machine holds the grid's key, without which members and API keys "
                          "can never be added or removed; remove the other members first, or "
                          "leave with --force");
    }
    /* A member keeps none of the grid's keys, since their removal would no longer reach it. */
    if (roster && is_authority) {
        key_ring_merge(records->local_keys, berth_v1_Roster_mutable_key_ring(roster, arena), arena);
    } else if (!roster || key_ring_is_required(berth_v1_Roster_key_ring(roster))) {
        berth_v1_KeyRing_set_keys_required(records->local_keys, true);
    }
    return records_save_local_keys(records, error) && records_delete_grid(records, error);
}

bool membership_leave(bool force, berth_error *error)
{
    Records records = {0};
    /* Leaving is the way out of a grid whose files are damaged. */
    bool ok =
        (records_edit(&records, error) || records.local_keys) && leave(&records, force, error);
    records_free(&records);
    return ok;
}

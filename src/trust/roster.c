#include "trust/roster.h"

#include "base/text.h"
#include "trust/certificate.h"

#include <string.h>

/* The same key signs certificates, and one kind of signature must not pass for the other. */
#define SIGNED_PREFIX "berth roster\n"

enum { LONGEST_NAME = 64 };

static upb_StringView text_to_sign(upb_StringView roster, upb_Arena *arena)
{
    berth_buffer text = {0};
    berth_buffer_add_text(&text, SIGNED_PREFIX);
    berth_buffer_add(&text, roster.data, roster.size);
    upb_StringView copy = berth_text_copy(arena, (upb_StringView){text.data, text.size});
    berth_buffer_free(&text);
    return copy;
}

berth_bytes roster_sign(const berth_v1_Roster *roster, upb_StringView authority_key,
                        upb_Arena *arena)
{
    berth_bytes bytes = BERTH_ENCODE(Roster, roster, arena);
    upb_StringView encoded = {bytes.data, bytes.size};
    berth_v1_SignedRoster *envelope = berth_v1_SignedRoster_new(arena);
    berth_v1_SignedRoster_set_roster(envelope, encoded);
    berth_v1_SignedRoster_set_signature(
        envelope, certificate_sign(authority_key, text_to_sign(encoded, arena), arena));
    return BERTH_ENCODE(SignedRoster, envelope, arena);
}

berth_v1_Roster *roster_verify(berth_bytes signed_roster, const berth_v1_Identity *identity,
                               upb_Arena *arena)
{
    const berth_v1_SignedRoster *envelope = BERTH_DECODE(SignedRoster, signed_roster, arena);
    if (!envelope) {
        return NULL;
    }
    upb_StringView encoded = berth_v1_SignedRoster_roster(envelope);
    if (!certificate_has_signed(berth_v1_Identity_authority_certificate(identity),
                                text_to_sign(encoded, arena),
                                berth_v1_SignedRoster_signature(envelope))) {
        return NULL;
    }
    berth_v1_Roster *roster = BERTH_DECODE(Roster, encoded, arena);
    return roster && roster_authority(roster) ? roster : NULL;
}

const berth_v1_Member *roster_authority(const berth_v1_Roster *roster)
{
    size_t count = 0;
    const berth_v1_Member *const *members = berth_v1_Roster_members(roster, &count);
    return count ? members[0] : NULL;
}

const berth_v1_Member *roster_find(const berth_v1_Roster *roster, const char *name)
{
    size_t count = 0;
    const berth_v1_Member *const *members = berth_v1_Roster_members(roster, &count);
    for (size_t i = 0; i < count; i++) {
        if (berth_text_is(berth_v1_Member_name(members[i]), name)) {
            return members[i];
        }
    }
    return NULL;
}

static void copy_member(berth_v1_Member *to, const berth_v1_Member *from)
{
    berth_v1_Member_set_name(to, berth_v1_Member_name(from));
    berth_v1_Member_set_id(to, berth_v1_Member_id(from));
}

void roster_add(berth_v1_Roster *roster, const berth_v1_Member *member, upb_Arena *arena)
{
    copy_member(berth_v1_Roster_add_members(roster, arena), member);
}

void roster_remove(berth_v1_Roster *roster, const berth_v1_Member *member, upb_Arena *arena)
{
    size_t count = 0;
    berth_v1_Member **members = berth_v1_Roster_mutable_members(roster, &count);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (members[i] != member) {
            members[kept++] = members[i];
        }
    }
    berth_v1_Roster_resize_members(roster, kept, arena);
    copy_member(berth_v1_Roster_add_removed(roster, arena), member);
}

bool identity_is_sound(const berth_v1_Identity *identity)
{
    const berth_v1_Member *member = berth_v1_Identity_member(identity);
    Credentials credentials = {berth_v1_Identity_certificate(identity),
                               berth_v1_Identity_private_key(identity)};
    return member && berth_v1_Identity_secret(identity).size &&
           certificate_is_sound(&credentials, berth_v1_Member_id(member),
                                berth_v1_Identity_authority_certificate(identity));
}

bool name_check(const char *name, const char *what, berth_error *error)
{
    size_t size = strlen(name);
    if (!size || size > LONGEST_NAME) {
        return BERTH_FAIL(error, INVALID_REQUEST, "a %s's name takes 1 to %d bytes, not %zu", what,
                          LONGEST_NAME, size);
    }
    berth_buffer clean = {0};
    berth_utf8_mend(&clean, berth_text(name));
    text_disarm(clean.data, clean.size);
    bool is_printable = berth_text_is((upb_StringView){clean.data, clean.size}, name);
    berth_buffer_free(&clean);
    return (is_printable && name[0] != ' ' && name[size - 1] != ' ') ||
           BERTH_FAIL(error, INVALID_REQUEST,
                      "a %s's name must be printable UTF-8, with no space at either end", what);
}

#include "base/files.h"
#include "trust/keys.h"
#include "trust/membership.h"
#include "trust/roster.h"
#include "trust/secret.h"

#include <cmocka.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define FORMAT(...) (berth_text_format(arena, __VA_ARGS__).data)

static upb_Arena *arena;
static char *root;
static berth_error error;

/* Goes to the machine with that name. */
static void on(const char *machine)
{
    setenv("BERTH_HOME", path_join(arena, root, machine), 1);
}

static const char *at_home(const char *name)
{
    return path_join(arena, berth_home(arena), name);
}

static int set_up(void **state)
{
    arena = upb_Arena_New();
    const char *temporary = getenv("TMPDIR");
    root = mkdtemp((char *)FORMAT("%s/berth-trust-XXXXXX", temporary ? temporary : "/tmp"));
    on("desk");
    return 0;
}

static int tear_down(void **state)
{
    folder_remove(root, &error);
    upb_Arena_Free(arena);
    return 0;
}

static void assert_done(bool ok)
{
    if (!ok) {
        fail_msg("%s", error.message);
    }
}

static void assert_refused(bool ok, const char *part)
{
    assert_false(ok);
    if (!strstr(error.message, part)) {
        fail_msg("'%s' is not in: %s", part, error.message);
    }
}

static Trust *opened(void)
{
    Trust *trust = trust_open(&error);
    assert_done(trust);
    return trust;
}

static const char *invite(const char *name)
{
    const char *token = membership_invite(name, NULL, 0, arena, &error);
    assert_done(token);
    return token;
}

static bool join(const char *token)
{
    Invitation invitation;
    return membership_read_token(token, &invitation, arena, &error) &&
           membership_join(&invitation, &error);
}

/* "desk" makes a grid, and "laptop" joins it. It ends on "desk". */
static void make_pair(void)
{
    assert_done(membership_found("desk", &error));
    const char *token = invite("laptop");
    on("laptop");
    assert_done(join(token));
    on("desk");
}

static berth_bytes stored_roster(void)
{
    Trust *trust = opened();
    berth_bytes bytes = trust_signed_roster(trust);
    upb_StringView copy = berth_text_copy(arena, (upb_StringView){bytes.data, bytes.size});
    trust_close(trust);
    return (berth_bytes){copy.data, copy.size};
}

static size_t count_members(const Trust *trust)
{
    size_t count = 0;
    berth_v1_Roster_members(trust_roster(trust), &count);
    return count;
}

static upb_StringView id_of(const Trust *trust, const char *name)
{
    return berth_text_copy(arena, berth_v1_Member_id(roster_find(trust_roster(trust), name)));
}

static const char *read_text(const char *path)
{
    berth_buffer text = {0};
    assert_done(file_read(path, &text, &error));
    const char *copy = FORMAT("%s", text.data);
    berth_buffer_free(&text);
    return copy;
}

static void write_text(const char *path, const char *text)
{
    assert_done(file_replace(path, (berth_bytes){text, strlen(text)}, &error));
}

static void outside_a_grid_there_is_nothing_and_nothing_is_written(void **state)
{
    Trust *trust = opened();
    trust_refresh(trust);
    assert_null(trust_identity(trust));
    assert_null(trust_roster(trust));
    assert_int_equal(trust_signed_roster(trust).size, 0);
    assert_false(trust_requires_key(trust));
    assert_false(trust_adopt(trust, (berth_bytes){"x", 1}));
    assert_false(file_status(berth_home(arena)).exists);
    trust_close(trust);
    assert_refused(membership_invite("laptop", NULL, 0, arena, &error), "berth grid init");
    assert_refused(membership_remove("laptop", &error), "berth grid init");
    assert_refused(membership_leave(false, &error), "no grid");
}

static void a_newcomer_gets_its_own_identity_and_the_grids_secret(void **state)
{
    Trust *desk = opened();
    uint64_t revision = trust_revision(desk);
    assert_done(membership_found("desk", &error));
    assert_refused(membership_found("desk", &error), "already");
    upb_StringView address = berth_text("desk.example:7712");
    const char *token = membership_invite("Zoë's laptop", &address, 1, arena, &error);
    assert_refused(join(token), "already");
    trust_refresh(desk);
    assert_true(trust_revision(desk) > revision);

    on("laptop");
    assert_done(join(token));
    Trust *laptop = opened();
    const berth_v1_Identity *identity = trust_identity(laptop);
    upb_StringView id = berth_v1_Member_id(berth_v1_Identity_member(identity));
    assert_string_equal(id_of(desk, "Zoë's laptop").data, berth_text_copy(arena, id).data);
    assert_int_equal(strspn(id_of(desk, "desk").data, "0123456789abcdef"), 32);
    assert_int_equal(count_members(laptop), 2);
    assert_true(berth_text_is(berth_v1_Identity_addresses(identity, NULL)[0], address.data));
    assert_int_equal(berth_text_compare(berth_v1_Identity_secret(identity),
                                        berth_v1_Identity_secret(trust_identity(desk))),
                     0);
    assert_false(file_status(at_home("grid/authority.json")).exists);
    assert_refused(membership_invite("phone", NULL, 0, arena, &error), "only 'desk'");
    assert_refused(membership_remove("desk", &error), "only 'desk'");
    trust_close(laptop);
    trust_close(desk);
}

static X509 *read_certificate(upb_StringView pem)
{
    BIO *in = BIO_new_mem_buf(pem.data, (int)pem.size);
    X509 *certificate = PEM_read_bio_X509(in, NULL, NULL, NULL);
    BIO_free(in);
    return certificate;
}

static void a_certificate_serves_both_ends_of_tls_whatever_the_clock(void **state)
{
    assert_done(membership_found("desk", &error));
    Trust *trust = opened();
    const berth_v1_Identity *identity = trust_identity(trust);
    X509 *authority = read_certificate(berth_v1_Identity_authority_certificate(identity));
    X509 *member = read_certificate(berth_v1_Identity_certificate(identity));
    X509_STORE *store = X509_STORE_new();
    X509_STORE_add_cert(store, authority);
    for (int i = 0; i < 4; i++) {
        X509_STORE_CTX *check = X509_STORE_CTX_new();
        X509_STORE_CTX_init(check, store, member, NULL);
        X509_STORE_CTX_set_purpose(check,
                                   i % 2 ? X509_PURPOSE_SSL_SERVER : X509_PURPOSE_SSL_CLIENT);
        X509_STORE_CTX_set_flags(check, X509_V_FLAG_X509_STRICT);
        X509_STORE_CTX_set_time(check, 0, i / 2 ? 60 : (time_t)5000000000);
        assert_int_equal(X509_verify_cert(check), 1);
        X509_STORE_CTX_free(check);
    }
    assert_int_equal(X509_check_ca(member), 0);
    assert_memory_equal(berth_v1_Identity_private_key(identity).data, "-----BEGIN PRIVATE KEY", 22);
    X509_STORE_free(store);
    X509_free(member);
    X509_free(authority);
    trust_close(trust);
}

static void names_are_printable_bounded_and_unique(void **state)
{
    assert_refused(membership_found("", &error), "1 to 64");
    assert_done(membership_found("desk", &error));
    const char *bad[] = {"a\nb", "a\x1B[2J", "\xFF", "a\xC3", "\xC2\x85", " a", "a "};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_refused(membership_invite(bad[i], NULL, 0, arena, &error), "printable");
    }
    invite(FORMAT("%064d", 0));
    assert_refused(membership_invite(FORMAT("%065d", 0), NULL, 0, arena, &error), "1 to 64");
    assert_refused(membership_invite("desk", NULL, 0, arena, &error), "already");
}

static void a_removed_member_stays_removed_when_its_name_returns(void **state)
{
    make_pair();
    Trust *trust = opened();
    upb_StringView first = id_of(trust, "laptop");
    assert_refused(membership_remove("desk", &error), "cannot be removed");
    assert_refused(membership_remove("phone", &error), "no member 'phone'");
    assert_done(membership_remove("laptop", &error));
    invite("laptop");
    trust_refresh(trust);
    assert_int_equal(count_members(trust), 2);
    size_t count = 0;
    const berth_v1_Member *const *removed = berth_v1_Roster_removed(trust_roster(trust), &count);
    assert_int_equal(count, 1);
    assert_true(upb_StringView_IsEqual(berth_v1_Member_id(removed[0]), first));
    assert_false(upb_StringView_IsEqual(id_of(trust, "laptop"), first));
    trust_close(trust);
}

static void only_a_newer_roster_of_the_same_authority_is_adopted(void **state)
{
    make_pair();
    invite("phone");
    berth_bytes older = stored_roster();
    assert_done(membership_remove("phone", &error));
    berth_bytes newer = stored_roster();
    on("stranger");
    assert_done(membership_found("desk", &error));
    for (int i = 0; i < 6; i++) {
        invite(FORMAT("%d", i));
    }
    berth_bytes foreign = stored_roster();

    on("laptop");
    Trust *trust = opened();
    Trust *late = opened();
    berth_v1_Roster *forged = BERTH_CLONE(Roster, trust_roster(trust), arena);
    berth_v1_Roster_set_version(forged, 99);
    upb_StringView own_key = berth_v1_Identity_private_key(trust_identity(trust));
    assert_false(trust_adopt(trust, roster_sign(forged, own_key, arena)));
    assert_false(trust_adopt(trust, foreign));
    for (size_t i = 0; i < newer.size; i++) {
        char *changed =
            (char *)berth_text_copy(arena, (upb_StringView){newer.data, newer.size}).data;
        changed[i] ^= 1;
        assert_false(trust_adopt(trust, (berth_bytes){changed, newer.size}));
        assert_false(trust_adopt(trust, (berth_bytes){newer.data, i}));
    }
    uint64_t revision = trust_revision(trust);
    assert_true(trust_adopt(trust, newer));
    assert_false(trust_adopt(trust, newer));
    assert_false(trust_adopt(trust, older));
    trust_refresh(trust);
    assert_int_equal(trust_revision(trust), revision + 1);

    /* It is news to this one, but the file is ahead. */
    trust_adopt(late, older);
    assert_int_equal(count_members(late), 2);
    assert_memory_equal(stored_roster().data, newer.data, newer.size);
    trust_close(late);
    trust_close(trust);
}

static void a_roster_that_cannot_be_stored_still_holds(void **state)
{
    make_pair();
    invite("phone");
    berth_bytes newer = stored_roster();
    on("laptop");
    Trust *trust = opened();
    const char *before = read_text(at_home("grid/roster.json"));
    write_text(at_home("grid/roster.json"), "{\"version\": 2}");
    assert_true(trust_adopt(trust, newer));
    assert_string_equal(read_text(at_home("grid/roster.json")), "{\"version\": 2}");
    write_text(at_home("grid/roster.json"), before);
    trust_refresh(trust);
    assert_int_equal(count_members(trust), 3);
    trust_close(trust);
}

static void adopting_does_not_bring_back_a_grid_that_was_left(void **state)
{
    make_pair();
    invite("phone");
    berth_bytes newer = stored_roster();
    on("laptop");
    Trust *trust = opened();
    assert_done(membership_leave(false, &error));
    trust_adopt(trust, newer);
    assert_false(file_status(membership_folder(arena)).exists);
    trust_refresh(trust);
    assert_null(trust_identity(trust));
    trust_close(trust);
}

static void a_token_survives_wrapping_and_shows_any_damage(void **state)
{
    assert_done(membership_found("desk", &error));
    const char *token = invite("laptop");
    size_t size = strlen(token);
    assert_int_equal(
        strspn(token, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."), size);
    on("laptop");
    for (size_t i = 0; i < size; i++) {
        assert_refused(join(FORMAT("%.*s", (int)i, token)), "damaged");
        assert_refused(join(FORMAT("%.*s%s", (int)i, token, token + i + 1)), "damaged");
        char other = token[i] == 'A' ? 'B' : 'A';
        assert_refused(join(FORMAT("%.*s%c%s", (int)i, token, other, token + i + 1)), "damaged");
    }
    assert_refused(join(FORMAT("%s0", token)), "damaged");
    assert_refused(join("berth-invite-2.whatever"), "upgrade Berth");
    assert_false(file_status(berth_home(arena)).exists);

    const char *wrapped = "\xEF\xBB\xBF \n";
    for (size_t i = 0; i < size; i += 72) {
        wrapped = FORMAT("%s\t%.72s\r\n", wrapped, token + i);
    }
    assert_done(join(wrapped));
}

static void tokens_of_every_length_are_read(void **state)
{
    assert_done(membership_found("desk", &error));
    for (int i = 1; i <= 12; i++) {
        on("desk");
        const char *name = FORMAT("%0*d", i, 0);
        const char *token = invite(name);
        on(name);
        assert_done(join(token));
    }
}

static void only_the_owner_may_read_the_files(void **state)
{
    mode_t mask = umask(0);
    make_pair();
    umask(mask);
    const char *names[] = {"desk/grid",
                           "desk/grid/authority.json",
                           "desk/grid/identity.json",
                           "desk/grid/roster.json",
                           "laptop/grid",
                           "laptop/grid/identity.json"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct stat status;
        assert_int_equal(stat(path_join(arena, root, names[i]), &status), 0);
        assert_int_equal(status.st_mode & 0777, S_ISDIR(status.st_mode) ? 0700 : 0600);
    }
}

static void damaged_and_newer_files_are_refused(void **state)
{
    make_pair();
    Trust *running = opened();
    const char *names[] = {"grid/identity.json", "grid/roster.json", "grid/authority.json"};
    const char *contents[] = {"", "[]", "{\"version\": 1", "{\"version\": 1}"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *path = at_home(names[i]);
        const char *sound = read_text(path);
        for (size_t j = 0; j < COUNT_OF(contents); j++) {
            write_text(path, contents[j]);
            assert_refused(membership_remove("laptop", &error), FORMAT("%s is damaged", path));
        }
        write_text(path, "{\"version\": 2, \"novelty\": 1}");
        assert_refused(membership_remove("laptop", &error), "upgrade Berth");
        trust_refresh(running);
        assert_int_equal(count_members(running), 2);
        write_text(path, sound);
    }
    trust_close(running);

    on("laptop");
    write_text(at_home("grid/roster.json"), "");
    assert_refused(trust_open(&error), "berth grid leave");
    assert_done(membership_leave(false, &error));
}

static void the_authority_leaves_others_behind_only_by_force(void **state)
{
    make_pair();
    assert_refused(membership_leave(false, &error), "--force");
    assert_done(membership_leave(true, &error));
    assert_false(file_status(membership_folder(arena)).exists);
    assert_done(membership_found("desk", &error));
    assert_done(membership_leave(false, &error));
}

static void what_a_crash_left_is_no_membership(void **state)
{
    assert_done(membership_found("desk", &error));
    const char *token = invite("laptop");
    on("laptop");
    assert_done(folder_make(at_home("grid.draft"), &error) && folder_make(at_home("grid"), &error));
    write_text(at_home("grid.draft/authority.json"), "{");
    write_text(at_home("grid/contacts.json"), "{}");
    assert_int_equal(stored_roster().size, 0);
    assert_done(join(token));
    assert_false(file_status(at_home("grid/authority.json")).exists);
    assert_false(file_status(at_home("grid/contacts.json")).exists);
}

static const char *add_key(const char *name)
{
    const char *key = keys_add(name, false, arena, &error);
    assert_done(key);
    return key;
}

static bool accepts(const char *key)
{
    Trust *trust = opened();
    bool found = trust_find_key(trust, secret_sha256(berth_text(key)).text);
    trust_close(trust);
    return found;
}

static bool requires_key(void)
{
    return berth_v1_KeyList_keys_required(keys_list(arena, &error));
}

/* Carries desk's roster to laptop, and ends there. */
static void spread(void)
{
    on("desk");
    berth_bytes roster = stored_roster();
    on("laptop");
    Trust *trust = opened();
    assert_true(trust_adopt(trust, roster));
    trust_close(trust);
}

static void keys_travel_with_the_roster_and_change_only_at_the_authority(void **state)
{
    const char *early = add_key("early");
    make_pair();
    assert_false(file_status(at_home("keys.json")).exists);
    const char *late = add_key("late");
    spread();
    assert_true(accepts(early) && accepts(late));
    assert_refused(keys_add("mine", false, arena, &error), "only 'desk'");
    assert_refused(keys_remove("late", &error), "only 'desk'");
    assert_refused(keys_remove_all(&error), "only 'desk'");

    on("desk");
    assert_done(keys_remove("early", &error) && keys_remove("late", &error));
    spread();
    assert_false(accepts(early) || accepts(late));
    assert_true(requires_key());
    on("desk");
    assert_done(keys_remove_all(&error));
    spread();
    assert_false(requires_key());
}

static void keys_from_before_joining_stay_with_their_machine(void **state)
{
    on("laptop");
    const char *own = add_key("ann");
    on("desk");
    make_pair();
    assert_false(accepts(own) || requires_key());
    const char *shared = add_key("ann");
    spread();
    assert_true(accepts(own) && accepts(shared));
    const berth_v1_ListedKey *const *keys = berth_v1_KeyList_keys(keys_list(arena, &error), NULL);
    assert_true(!berth_v1_ListedKey_local(keys[0]) && berth_v1_ListedKey_local(keys[1]));
    assert_done(keys_remove("ann", &error));
    assert_true(!accepts(own) && accepts(shared));
}

static void leaving_opens_no_server(void **state)
{
    make_pair();
    const char *key = add_key("ann");
    spread();
    assert_done(membership_leave(false, &error));
    assert_true(requires_key() && !accepts(key));
    on("desk");
    assert_done(membership_leave(true, &error));
    assert_true(requires_key() && accepts(key));
}

static void a_key_that_a_crash_left_in_both_places_is_revoked_in_both(void **state)
{
    const char *key = add_key("ann");
    const char *file = read_text(at_home("keys.json"));
    assert_done(membership_found("desk", &error));
    write_text(at_home("keys.json"), file);
    assert_done(keys_remove("ann", &error));
    assert_false(accepts(key));
}

enum { PROCESSES = 6, INVITES_EACH = 4 };

/* Returns in how many of the processes it succeeded. */
static int race(bool (*work)(int index))
{
    for (int i = 0; i < PROCESSES; i++) {
        if (fork() == 0) {
            _exit(!work(i));
        }
    }
    int succeeded = 0;
    for (int status = 0; wait(&status) > 0;) {
        succeeded += status == 0;
    }
    return succeeded;
}

static bool found_one(int index)
{
    return membership_found("desk", &error);
}

static bool invite_some(int index)
{
    bool ok = true;
    for (int i = 0; i < INVITES_EACH; i++) {
        ok = ok && membership_invite(FORMAT("%d-%d", index, i), NULL, 0, arena, &error);
    }
    return ok;
}

static void commands_at_once_lose_nothing(void **state)
{
    assert_int_equal(race(found_one), 1);
    assert_int_equal(race(invite_some), PROCESSES);
    Trust *trust = opened();
    assert_int_equal(count_members(trust), 1 + (PROCESSES * INVITES_EACH));
    assert_int_equal(berth_v1_Roster_version(trust_roster(trust)), count_members(trust));
    trust_close(trust);
}

static berth_bytes rosters[PROCESSES];
static Trust *adopter;

static bool adopt_one(int index)
{
    return trust_adopt(adopter, rosters[PROCESSES - 1 - index]);
}

static void adoptions_at_once_leave_the_newest(void **state)
{
    make_pair();
    for (int i = 0; i < PROCESSES; i++) {
        invite(FORMAT("%d", i));
        rosters[i] = stored_roster();
    }
    on("laptop");
    adopter = opened();
    assert_int_equal(race(adopt_one), PROCESSES);
    trust_refresh(adopter);
    assert_int_equal(count_members(adopter), 2 + PROCESSES);
    trust_close(adopter);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(outside_a_grid_there_is_nothing_and_nothing_is_written),
        TEST(a_newcomer_gets_its_own_identity_and_the_grids_secret),
        TEST(a_certificate_serves_both_ends_of_tls_whatever_the_clock),
        TEST(names_are_printable_bounded_and_unique),
        TEST(a_removed_member_stays_removed_when_its_name_returns),
        TEST(only_a_newer_roster_of_the_same_authority_is_adopted),
        TEST(a_roster_that_cannot_be_stored_still_holds),
        TEST(adopting_does_not_bring_back_a_grid_that_was_left),
        TEST(a_token_survives_wrapping_and_shows_any_damage),
        TEST(tokens_of_every_length_are_read),
        TEST(only_the_owner_may_read_the_files),
        TEST(damaged_and_newer_files_are_refused),
        TEST(the_authority_leaves_others_behind_only_by_force),
        TEST(what_a_crash_left_is_no_membership),
        TEST(keys_travel_with_the_roster_and_change_only_at_the_authority),
        TEST(keys_from_before_joining_stay_with_their_machine),
        TEST(leaving_opens_no_server),
        TEST(a_key_that_a_crash_left_in_both_places_is_revoked_in_both),
        TEST(commands_at_once_lose_nothing),
        TEST(adoptions_at_once_leave_the_newest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

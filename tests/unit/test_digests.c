#include "model/digests.h"
#include "model/entry.h"
#include "model/hash_book.h"

#include <cmocka.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define HASH_OF_ABC "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"

enum { NOBODY = 65534 };

static upb_Arena *arena;
static const char *top;
static uv_loop_t loop;
static Digests *digests;
static unsigned hashed;
static berth_error error;

static void count_hashed(void *owner)
{
    hashed++;
}

/* In place, so that the inode stays. */
static const char *put(const char *name, const char *content)
{
    const char *path = path_join(arena, top, name);
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fputs(content, file);
    fclose(file);
    return path;
}

static const char *put_huge(const char *name)
{
    const char *path = put(name, "");
    assert_int_equal(truncate(path, (off_t)40 << 30), 0);
    return path;
}

static berth_v1_Model *model_of(const char *first, const char *second)
{
    Entry *entry = entry_new("model", arena);
    entry_add_file(entry, first, berth_v1_FILE_ROLE_WEIGHTS, arena);
    if (second) {
        entry_add_file(entry, second, berth_v1_FILE_ROLE_WEIGHTS, arena);
    }
    return entry->model;
}

static bool is_known(const char *path)
{
    return digests_complete(digests, model_of(path, NULL), arena);
}

static void run_for(unsigned milliseconds)
{
    for (unsigned i = 0; i < milliseconds; i++) {
        uv_run(&loop, UV_RUN_NOWAIT);
        uv_sleep(1);
    }
}

static void run_until_hashed(unsigned count)
{
    while (hashed < count) {
        uv_run(&loop, UV_RUN_ONCE);
    }
}

static const char *hash_of(const char *path)
{
    berth_v1_Model *model = model_of(path, NULL);
    while (!digests_complete(digests, model, arena)) {
        run_until_hashed(hashed + 1);
    }
    size_t count = 0;
    return berth_v1_ModelFile_sha256(berth_model_files(model, &count, arena)[0]).data;
}

static void reopen(void)
{
    digests_close(digests);
    uv_run(&loop, UV_RUN_DEFAULT);
    digests = digests_open(&loop, count_hashed, NULL);
}

static void digest_is_the_hash_of_the_files_hashes(void **state)
{
    berth_v1_Model *model = model_of(put("1", "abc"), put("2", ""));
    assert_false(digests_complete(digests, model, arena));
    assert_int_equal(berth_v1_Model_digest(model).size, 0);
    run_until_hashed(2);
    assert_true(digests_complete(digests, model, arena));
    const char *both =
        berth_text_format(arena, HASH_OF_ABC "\n%s\n", checksum_text("", arena)).data;
    assert_string_equal(berth_v1_Model_digest(model).data,
                        berth_text_format(arena, "sha256:%s", checksum_text(both, arena)).data);
}

static void hashes_outlive_a_restart(void **state)
{
    const char *path = put("a\nb", "abc");
    assert_string_equal(hash_of(path), HASH_OF_ABC);
    reopen();
    assert_true(is_known(path));
    assert_string_equal(hash_of(path), HASH_OF_ABC);
}

static void a_change_shows_even_with_the_old_size_and_date(void **state)
{
    const struct timespec dates[] = {{.tv_sec = 1000}, {.tv_sec = 1000}};
    const char *path = put("a", "xyz");
    assert_int_equal(utimensat(AT_FDCWD, path, dates, 0), 0);
    hash_of(path);
    assert_int_equal(utimensat(AT_FDCWD, put("a", "abc"), dates, 0), 0);
    assert_false(is_known(path));
    assert_string_equal(hash_of(path), HASH_OF_ABC);
}

static void a_file_that_changes_while_it_is_read_is_read_again(void **state)
{
    const char *path = put_huge("a");
    assert_false(is_known(path));
    run_for(100);
    put("a", "abc");
    run_until_hashed(1);
    assert_true(is_known(path));
    assert_string_equal(hash_of(path), HASH_OF_ABC);
}

static void closing_does_not_wait_for_a_large_file(void **state)
{
    assert_false(is_known(put_huge("a")));
    run_for(100);
    uint64_t start = uv_hrtime();
    reopen();
    assert_true(uv_hrtime() - start < 2000000000);
    assert_int_equal(hashed, 0);
}

static void an_unreadable_file_holds_up_no_other_and_is_tried_later(void **state)
{
    if (getuid() == 0) { /* Root can read anything. */
        assert_int_equal(chown(top, NOBODY, NOBODY), 0);
        assert_int_equal(seteuid(NOBODY), 0);
    }
    const char *path = put("a", "abc");
    assert_int_equal(chmod(path, 0), 0);
    assert_false(is_known(path));
    hash_of(put("b", "b"));
    assert_int_equal(chmod(path, S_IRUSR), 0);
    assert_false(is_known(path));
    run_for(50);
    assert_int_equal(hashed, 1);
    assert_string_equal(hash_of(path), HASH_OF_ABC);
    assert_int_equal(seteuid(getuid()), 0);
}

static void any_damage_to_the_book_only_loses_it(void **state)
{
    hash_of(put("a", "abc"));
    berth_buffer book = {0};
    assert_true(file_read(hash_book_path(arena), &book, &error));
    for (size_t i = 0; i < book.size; i++) {
        book.data[i] ^= 1;
        put("digests", book.data);
        book.data[i] ^= 1;
        reopen();
        assert_false(is_known(path_join(arena, top, "a")));
    }
    berth_buffer_free(&book);
    assert_string_equal(hash_of(path_join(arena, top, "a")), HASH_OF_ABC);
}

static void a_full_book_drops_its_oldest_line(void **state)
{
    berth_buffer body = {0};
    for (int i = 0; i < HASH_BOOK_LINES; i++) {
        berth_buffer_format(&body, "%064d %064d %064d\n", i, 0, 0);
    }
    const char *hash = checksum_text(body.data, arena);
    put("digests", berth_text_format(arena, "berth digests 1 %s\n%s", hash, body.data).data);
    berth_buffer_free(&body);
    hash_of(put("a", "abc"));
    List lines = {0};
    hash_book_read(hash_book_path(arena), arena, &lines);
    assert_int_equal(lines.count, HASH_BOOK_LINES);
    assert_int_equal(strtol(((HashLine *)lines.items[0])->place, NULL, 10), 1);
    list_free(&lines);
}

static int set_up(void **state)
{
    arena = upb_Arena_New();
    char folder[] = "/tmp/berth-digests-XXXXXX";
    assert_non_null(mkdtemp(folder));
    top = berth_text_copy(arena, berth_text(folder)).data;
    setenv("BERTH_HOME", top, 1);
    uv_loop_init(&loop);
    hashed = 0;
    digests = digests_open(&loop, count_hashed, NULL);
    return 0;
}

static int tear_down(void **state)
{
    digests_close(digests);
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_int_equal(uv_loop_close(&loop), 0);
    assert_true(folder_remove(top, &error));
    upb_Arena_Free(arena);
    return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(digest_is_the_hash_of_the_files_hashes),
        TEST(hashes_outlive_a_restart),
        TEST(a_change_shows_even_with_the_old_size_and_date),
        TEST(a_file_that_changes_while_it_is_read_is_read_again),
        TEST(closing_does_not_wait_for_a_large_file),
        TEST(an_unreadable_file_holds_up_no_other_and_is_tried_later),
        TEST(any_damage_to_the_book_only_loses_it),
        TEST(a_full_book_drops_its_oldest_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

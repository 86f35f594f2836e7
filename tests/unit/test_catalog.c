#include "base/files.h"
#include "base/text.h"
#include "model/catalog.h"
#include "model/file_name.h"
#include "model/store.h"

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static upb_Arena *arena;
static const char *top;
static Catalog *catalog;
static berth_error error;

static const char *at(const char *relative)
{
    return path_join(arena, top, relative);
}

static void write_file(const char *path, const char *content)
{
    assert_true(folder_make(path_parent(arena, path), &error));
    assert_true(file_replace(path, (berth_bytes){content, strlen(content)}, &error));
}

static void put(const char *relative)
{
    write_file(at(relative), "12345");
}

static void store_with(const char *name, int version, const char *file)
{
    StorePlace place = store_place(name, arena);
    write_file(path_join(arena, place.folder, "w.gguf"), "12345");
    write_file(place.manifest,
               berth_text_format(arena,
                                 "{\"version\":%d,\"model\":{\"format\":\"gguf\",\"source\":{"
                                 "\"hub\":{}},\"artifact\":{\"singleFile\":{\"path\":\"%s\","
                                 "\"sizeBytes\":5}}}}",
                                 version, file)
                   .data);
}

static void store(const char *name)
{
    store_with(name, 1, "w.gguf");
}

static const char *text(upb_StringView view)
{
    return berth_text_copy(arena, view).data;
}

static const char *listing(void)
{
    List models = {0};
    catalog_list(catalog, arena, &models);
    const char *all = "";
    for (size_t i = 0; i < models.count; i++) {
        const char *name = text(berth_v1_Model_name(models.items[i]));
        all = berth_text_format(arena, "%s%s%s", all, i ? "|" : "", name).data;
    }
    list_free(&models);
    return all;
}

static berth_v1_Model *find(const char *name)
{
    berth_v1_Model *model = catalog_find(catalog, berth_text(name), arena, &error);
    if (!model) {
        fail_msg("%s", error.message);
    }
    return model;
}

static void assert_contains(const char *whole, const char *part)
{
    if (!strstr(whole, part)) {
        fail_msg("'%s' is not in '%s'", part, whole);
    }
}

static void assert_means(const char *name, const char *full)
{
    assert_string_equal(text(berth_v1_Model_name(find(name))), full);
}

static void assert_missed(const char *name, const char *advice)
{
    assert_null(catalog_find(catalog, berth_text(name), arena, &error));
    assert_int_equal(error.code, berth_v1_ERROR_CODE_MODEL_NOT_FOUND);
    assert_contains(error.message, advice);
}

static void assert_problem(const char *name, const char *part)
{
    const berth_v1_Error *problem = berth_v1_Model_problem(find(name));
    assert_non_null(problem);
    assert_contains(text(berth_v1_Error_message(problem)), part);
}

static void assert_last_file(const char *name, size_t expected_count, const char *relative)
{
    size_t count = 0;
    const berth_v1_ModelFile *const *files = berth_model_files(find(name), &count, arena);
    assert_int_equal(count, expected_count);
    assert_string_equal(text(berth_v1_ModelFile_path(files[count - 1])), at(relative));
}

static int set_up(void **state)
{
    arena = upb_Arena_New();
    char pattern[] = "/tmp/berth-catalog-XXXXXX";
    top = path_resolve(arena, mkdtemp(pattern), &error);
    /* The store lies inside the user's folder, whose scan must leave it alone. */
    setenv("BERTH_HOME", at("home"), true);
    upb_StringView twice[] = {berth_text(top), berth_text(top)};
    catalog = catalog_open(twice, COUNT_OF(twice), &error);
    return !catalog;
}

static int tear_down(void **state)
{
    catalog_close(catalog);
    bool removed = folder_remove(top, &error);
    upb_Arena_Free(arena);
    return !removed;
}

static void reads_quantizations_from_names(void **state)
{
    static const char *const CASES[][2] = {
        {"Llama-3.1-8B.Q4_K_M.gguf", "Q4_K_M"}, {"qwen2.5-q8_0-00001-of-00002.gguf", "Q8_0"},
        {"Q4_0/x-UD-IQ2_XXS.gguf", "IQ2_XXS"},  {"x_BF16.gguf", "BF16"},
        {"Qwen3-f16-Q6_K-imat.gguf", "Q6_K"},   {"seq2seq.gguf", ""},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        assert_string_equal(file_name_parse(CASES[i][0], arena)->quantization, CASES[i][1]);
    }
}

static void finds_models_in_an_untidy_folder(void **state)
{
    put("deep/er/Modèle un.GGUF");
    put("deep/._Modèle un.gguf");
    put("notes.txt");
    put("speech.onnx");
    put("closed/inside.txt");
    assert_int_equal(chmod(at("closed"), 0), 0);
    assert_int_equal(symlink(top, at("deep/loop")), 0);
    assert_int_equal(symlink("nowhere", at("broken.gguf")), 0);
    assert_int_equal(mkfifo(at("pipe.gguf"), S_IRWXU), 0);
    store("stored");
    assert_string_equal(listing(), "Modèle un|broken|stored");
    assert_int_equal(chmod(at("closed"), S_IRWXU), 0);
    assert_string_equal(text(berth_v1_Model_format(find("Modèle un"))), "gguf");
    assert_problem("broken", "is missing");
    catalog_add_format(catalog, berth_text("onnx"));
    assert_last_file("speech", 1, "speech.onnx");
}

static void a_name_that_is_not_utf8_is_a_problem(void **state)
{
#ifdef __APPLE__
    skip(); /* Its file systems refuse such names. */
#endif
    put("caf\xE9.gguf");
    assert_problem("caf\uFFFD", "rename it");
    berth_bytes encoded = BERTH_ENCODE(Model, find("caf\uFFFD"), arena);
    assert_non_null(BERTH_DECODE(Model, encoded, arena));
}

static void shards_are_one_model(void **state)
{
    put("big-00001-of-00004.gguf");
    put("big-00002-of-00004.gguf");
    put("big-00003-of-00004.gguf");
    assert_problem("big", "big-00004-of-00004.gguf");
    put("big-00004-of-00004.gguf");
    assert_false(berth_v1_Model_has_problem(find("big")));
    assert_int_equal(berth_v1_Model_size_bytes(find("big")), 20);
    assert_last_file("big", 4, "big-00004-of-00004.gguf");
    unlink(at("big-00003-of-00004.gguf"));
    assert_problem("big", "big-00003-of-00004.gguf");
    unlink(at("big-00001-of-00004.gguf"));
    assert_problem("big", "big-00001-of-00004.gguf");
    assert_string_equal(listing(), "big");
}

static void a_projector_goes_only_with_its_model(void **state)
{
    put("alone/eye-Q4_0.gguf");
    put("alone/mmproj-BF16.gguf");
    put("alone/mmproj-F16.gguf");
    put("mixed/see-Q8_0.gguf");
    put("mixed/talk-Q8_0.gguf");
    put("mixed/mmproj-see-f16.gguf");
    put("mixed/mmproj-model-f16.gguf");
    assert_string_equal(listing(), "eye-Q4_0|see-Q8_0|talk-Q8_0");
    assert_last_file("eye-Q4_0", 2, "alone/mmproj-F16.gguf");
    assert_last_file("see-Q8_0", 2, "mixed/mmproj-see-f16.gguf");
    assert_last_file("talk-Q8_0", 1, "mixed/talk-Q8_0.gguf");
}

static void files_with_one_name_stay_apart(void **state)
{
    put("old/m.gguf");
    put("new/m.gguf");
    put("a/same/n.gguf");
    put("b/same/n.gguf");
    put("mine/s.gguf");
    store("s");
    assert_string_equal(listing(), "a/same/n.gguf|b/same/n.gguf|mine/s|new/m|old/m|s");
    assert_missed("m", "'new/m' or 'old/m'");
    assert_last_file("old/m", 1, "old/m.gguf");
}

static void short_names_work_while_they_are_unambiguous(void **state)
{
    store("Owner/Repo:Q4_0");
    assert_means("owner/repo:q4_0", "Owner/Repo:Q4_0");
    assert_means("Owner/Repo", "Owner/Repo:Q4_0");
    assert_means("repo:Q4_0", "Owner/Repo:Q4_0");
    assert_means("repo", "Owner/Repo:Q4_0");
    assert_missed("Owner/Rpeo:Q4_0", "did you mean 'Owner/Repo:Q4_0'");
    assert_missed("else/where", "berth pull else/where");
    assert_missed("", "berth ls");
    usleep(20000); /* A folder's time moves in ticks. */
    store("Owner/Repo:Q8_0");
    assert_missed("repo", "'Owner/Repo:Q4_0' or 'Owner/Repo:Q8_0'");
    store("repo");
    assert_means("repo", "repo");
}

static void a_hit_notices_changes_without_a_scan(void **state)
{
    put("a/m.gguf");
    put("b/other.txt");
    assert_int_equal(berth_v1_Model_size_bytes(find("m")), 5);
    put("b/m.gguf"); /* A scan would find two. */
    assert_means("m", "m");
    unlink(at("b/m.gguf"));
    write_file(at("a/m.gguf"), "1234567");
    assert_int_equal(berth_v1_Model_size_bytes(find("m")), 7);
    unlink(at("a/m.gguf"));
    assert_missed("m", "no model");
}

static void a_bad_manifest_is_a_problem(void **state)
{
    store_with("newer", 2, "w.gguf");
    store_with("escaping", 1, "../cut/w.gguf");
    store_with("lost", 1, "other.gguf");
    store("cut");
    write_file(at("home/models/cut/w.gguf"), "123");
    write_file(store_place("garbled", arena).manifest, "{\"version\":1,\"mod");
    write_file(store_place("empty", arena).manifest, "");
    assert_string_equal(listing(), "cut|empty|escaping|garbled|lost|newer");
    assert_problem("newer", "upgrade Berth");
    assert_problem("escaping", "damaged");
    assert_problem("garbled", "damaged");
    assert_problem("empty", "damaged");
    assert_problem("lost", "other.gguf is missing");
    assert_problem("cut", "has 3 bytes and should have 5");
}

static void a_name_is_never_a_path(void **state)
{
    store("../..");
    assert_last_file("../..", 1, "home/models/%2E.%2F../w.gguf");
    put("m.gguf");
    assert_missed(at("m.gguf"), "no model");
    assert_null(catalog_find(catalog, (upb_StringView){"m\0x", 3}, arena, &error));
}

static void an_added_file_hides_its_namesake(void **state)
{
    store("x");
    put(".aside/x-00001-of-00002.gguf");
    put(".aside/x-00002-of-00002.gguf");
    const char *path = at(".aside/x-00002-of-00002.gguf");
    assert_string_equal(catalog_add_file(catalog, path, arena, &error), "x");
    assert_last_file("x", 2, ".aside/x-00002-of-00002.gguf");
    assert_string_equal(listing(), "x");
    assert_null(catalog_add_file(catalog, at("absent.gguf"), arena, &error));
    assert_null(catalog_add_file(catalog, at("home"), arena, &error));
    assert_null(catalog_open((upb_StringView[]){berth_text(path)}, 1, &error));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(reads_quantizations_from_names),
        TEST(finds_models_in_an_untidy_folder),
        TEST(a_name_that_is_not_utf8_is_a_problem),
        TEST(shards_are_one_model),
        TEST(a_projector_goes_only_with_its_model),
        TEST(files_with_one_name_stay_apart),
        TEST(short_names_work_while_they_are_unambiguous),
        TEST(a_hit_notices_changes_without_a_scan),
        TEST(a_bad_manifest_is_a_problem),
        TEST(a_name_is_never_a_path),
        TEST(an_added_file_hides_its_namesake),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

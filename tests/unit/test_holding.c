#include "base/list.h"
#include "model/checksum.h"
#include "model/entry.h"
#include "pull/holding.h"

#include <cmocka.h>
#include <string.h>

static upb_Arena *arena;
static berth_v1_Model *model;

static berth_v1_ModelFile *add_file(upb_StringView name)
{
    berth_v1_ModelFile *file = berth_v1_ModelFile_new(arena);
    berth_v1_ModelFile_set_path(file, name);
    berth_v1_ModelFile_set_sha256(file, berth_text(checksum_text("", arena)));
    model_add_file(model, file, arena);
    berth_v1_Model_set_digest(model, checksum_model(model, arena));
    return file;
}

static void assert_sound(void)
{
    berth_error error;
    assert_true(holding_check(&(Holding){"peer", model}, arena, &error));
}

static void assert_refused(const char *words)
{
    berth_error error;
    assert_false(holding_check(&(Holding){"peer", model}, arena, &error));
    assert_int_equal(error.code, berth_v1_ERROR_CODE_BAD_MODEL);
    assert_non_null(strstr(error.message, words));
}

static void a_file_name_never_leads_out_of_its_folder(void **state)
{
    static const char *const NAMES[] = {"", ".", "..", "../x", "/x", "a/b", "a\\b", "a\nb"};
    berth_v1_ModelFile *file = add_file(berth_text("é ..#1.gguf"));
    assert_sound();
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        berth_v1_ModelFile_set_path(file, berth_text(NAMES[i]));
        assert_refused("not a plain one");
    }
    berth_v1_ModelFile_set_path(file, (upb_StringView){"..\0x", 4});
    assert_refused("not a plain one");
    berth_v1_ModelFile_set_path(file, berth_text_format(arena, "%0256d", 0));
    assert_refused("not a plain one");
}

static void a_hash_is_no_path_either(void **state)
{
    berth_v1_ModelFile_set_sha256(add_file(berth_text("a")),
                                  berth_text_format(arena, "../%061d", 0));
    berth_v1_Model_set_digest(model, checksum_model(model, arena));
    assert_refused("no hash");
}

static void the_files_must_make_up_the_model(void **state)
{
    assert_refused("no files");
    add_file(berth_text("a"));
    berth_v1_ModelFile *side = add_file(berth_text("a"));
    assert_refused("one name");
    berth_v1_ModelFile_set_path(side, berth_text("tokenizer.json"));
    berth_v1_ModelFile_set_role(side, berth_v1_FILE_ROLE_SIDE);
    assert_sound();
    berth_v1_ModelFile_set_sha256(side, berth_text(checksum_text("other", arena)));
    assert_refused("do not give its digest");
    berth_v1_ModelFile_set_size_bytes(side, UINT64_MAX);
    assert_refused("absurdly large");
}

static int set_up(void **state)
{
    arena = upb_Arena_New();
    model = berth_v1_Model_new(arena);
    berth_v1_Model_set_format(model, berth_text("gguf"));
    return 0;
}

static int tear_down(void **state)
{
    upb_Arena_Free(arena);
    return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_file_name_never_leads_out_of_its_folder),
        TEST(a_hash_is_no_path_either),
        TEST(the_files_must_make_up_the_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

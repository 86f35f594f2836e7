/* Pins the ABI's layout, and how descriptors of other versions are taken. */
#include "plugin/plugin.h"

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

/* Version 1.0, frozen. Within one major version, fields are only added after these. */
typedef struct {
    uint16_t abi_major, abi_minor;
    uint32_t size;
    void *name, *version;
    int32_t priority;
    void *kinds, *runtimes, *native_formats, *readable_formats, *features;
    void *check, *inspect, *plan, *load, *unload, *open, *send, *resume, *cancel, *close, *report,
        *trim;
} frozen_engine;
typedef struct {
    uint32_t size;
    void *log, *now, *read_memory;
} frozen_host;
typedef struct {
    void *emit, *has_credit;
} frozen_sink;

#define SAME(type, field) \
    assert_int_equal(offsetof(berth_##type, field), offsetof(frozen_##type, field))

static void the_layout_is_that_of_version_1(void **state)
{
    assert_int_equal(BERTH_ABI_MAJOR, 1);
    SAME(engine, abi_major);
    SAME(engine, abi_minor);
    SAME(engine, size);
    SAME(engine, name);
    SAME(engine, version);
    SAME(engine, priority);
    SAME(engine, kinds);
    SAME(engine, runtimes);
    SAME(engine, native_formats);
    SAME(engine, readable_formats);
    SAME(engine, features);
    SAME(engine, check);
    SAME(engine, inspect);
    SAME(engine, plan);
    SAME(engine, load);
    SAME(engine, unload);
    SAME(engine, open);
    SAME(engine, send);
    SAME(engine, resume);
    SAME(engine, cancel);
    SAME(engine, close);
    SAME(engine, report);
    SAME(engine, trim);
    SAME(host, log);
    SAME(host, now);
    SAME(host, read_memory);
    SAME(sink, emit);
    SAME(sink, has_credit);
}

/* Every operation of this descriptor aborts. */
static berth_engine descriptor(void)
{
    static const char *const KINDS[] = {"generate", NULL};
    berth_engine engine = {BERTH_ENGINE_HEADER, .name = "test", .version = "1", .kinds = KINDS};
    void (*operation)(void) = abort;
    for (size_t at = offsetof(berth_engine, check); at < sizeof engine; at += sizeof operation) {
        memcpy((char *)&engine + at, &operation, sizeof operation);
    }
    return engine;
}

static void another_major_version_is_refused_by_its_first_bytes(void **state)
{
    /* Nothing more may be read: the rest could have any layout, or not be there. */
    uint16_t *start = berth_alloc(4, sizeof *start);
    start[0] = 2;
    start[1] = 7;
    berth_error error;
    assert_null(plugin_adopt((const berth_engine *)start, &error));
    assert_int_equal(error.code, berth_v1_ERROR_CODE_ABI_MISMATCH);
    assert_non_null(strstr(error.message, "ABI 2.7, but this Berth has ABI 1."));
    assert_null(strchr(error.message, '\n'));
    free(start);
}

static void shorter_and_longer_descriptors_are_taken(void **state)
{
    berth_error error;
    struct {
        berth_engine engine;
        void *added_later;
    } newer = {descriptor()};
    newer.engine.abi_minor++;
    newer.engine.size = sizeof newer;
    Plugin *plugin = plugin_adopt(&newer.engine, &error);
    assert_non_null(plugin_engine(plugin)->report);
    plugin_release(plugin);

    berth_engine older = descriptor();
    older.size = offsetof(berth_engine, report);
    plugin = plugin_adopt(&older, &error);
    assert_null(plugin_engine(plugin)->report);
    plugin_release(plugin);
}

static void a_faulty_descriptor_is_named(void **state)
{
    berth_error error;
    berth_engine engine = descriptor();
    engine.cancel = NULL;
    assert_null(plugin_adopt(&engine, &error));
    assert_non_null(strstr(error.message, "lacks 'cancel'"));
    engine = descriptor();
    engine.name = "two\nlines";
    assert_null(plugin_adopt(&engine, &error));
    assert_non_null(strstr(error.message, "name must be"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_layout_is_that_of_version_1),
        cmocka_unit_test(another_major_version_is_refused_by_its_first_bytes),
        cmocka_unit_test(shorter_and_longer_descriptors_are_taken),
        cmocka_unit_test(a_faulty_descriptor_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

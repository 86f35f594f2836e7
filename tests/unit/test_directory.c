/* What nodes announce, and the registry that keeps it. */
#include "grid/announcer.h"
#include "grid/capabilities.h"
#include "message_text.h"

#include <stdlib.h>

#define GIB (1ULL << 30)

static berth_v1_Announcement *whole(upb_Arena *arena, const char *node, int number,
                                    const char *kind, uint64_t free_bytes)
{
    return MESSAGE(Announcement, arena,
                   "{'node': '%s', 'number': %d, 'whole': true, 'inventory': {'offers': [{}]}, "
                   "'capabilities': [{'kind': '%s', 'freeGpuBytes': %llu}]}",
                   node, number, kind, (unsigned long long)free_bytes);
}

static const char *find(const Directory *directory, const char *kind, uint64_t least,
                        upb_Arena *arena)
{
    List found = {0};
    directory_find(directory, berth_text(kind), least, &found);
    const char *names = "";
    for (size_t i = 0; i < found.count; i++) {
        names =
            berth_text_format(arena, "%s%.*s", names, BERTH_TEXT_ARGS(listing_name(found.items[i])))
                .data;
    }
    list_free(&found);
    return names;
}

static void finds_by_kind_and_least_free_memory(void **state)
{
    Directory directory = {0};
    directory_upsert(&directory, 3, whole(*state, "c", 1, "embed", 16 * GIB), 0);
    directory_upsert(&directory, 1, whole(*state, "a", 1, "generate", 8 * GIB), 0);
    directory_upsert(&directory, 2, whole(*state, "b", 1, "generate", 4 * GIB), 0);
    assert_int_equal(directory.listings.count, 3);
    assert_string_equal(find(&directory, "generate", 0, *state), "ab");
    assert_string_equal(find(&directory, "generate", 8 * GIB, *state), "a");
    assert_string_equal(find(&directory, "generate", (8 * GIB) + 1, *state), "");
    assert_string_equal(find(&directory, "rerank", 0, *state), "");
    directory_remove(&directory, 1);
    directory_remove(&directory, 1);
    assert_null(directory_get(&directory, 1));
    assert_string_equal(find(&directory, "generate", 0, *state), "b");
    directory_free(&directory);
}

static void an_older_announcement_never_replaces_a_newer(void **state)
{
    Directory directory = {0};
    assert_non_null(directory_upsert(&directory, 1, whole(*state, "a", 5, "generate", 5), 100));
    assert_null(directory_upsert(&directory, 1, whole(*state, "a", 4, "embed", 4), 200));
    assert_null(directory_upsert(&directory, 1, whole(*state, "a", 5, "embed", 4), 200));
    assert_null(
        directory_upsert(&directory, 1, MESSAGE(Announcement, *state, "{'number': 7}"), 200));
    assert_null(
        directory_upsert(&directory, 2, MESSAGE(Announcement, *state, "{'number': 1}"), 200));
    assert_string_equal(find(&directory, "generate", 5, *state), "a");
    assert_int_equal(directory_get(&directory, 1)->heard_at, 100);

    const Listing *next =
        directory_upsert(&directory, 1, MESSAGE(Announcement, *state, "{'number': 6}"), 300);
    size_t offers = 0;
    listing_offers(next, &offers);
    assert_int_equal(offers, 1);
    directory_free(&directory);
}

static void age_is_by_the_receivers_clock(void **state)
{
    Directory directory = {0};
    directory_upsert(&directory, 1, whole(*state, "a", 1, "generate", 0), 1000);
    directory_upsert(&directory, 2, whole(*state, "b", 900, "generate", 0), 1000);
    directory_upsert(&directory, 1, whole(*state, "a", 2, "generate", 0), 4000);
    assert_int_equal(directory_evict(&directory, 5000, 6000), 0);
    assert_int_equal(directory_evict(&directory, 5000, 6001), 1);
    assert_string_equal(find(&directory, "generate", 0, *state), "a");
    assert_int_equal(directory.departed.count, 1);
    directory_upsert(&directory, 9, whole(*state, "b", 1, "generate", 0), 7000);
    assert_int_equal(directory.departed.count, 0);
    directory_free(&directory);
}

static void a_node_that_keeps_failing_is_benched_for_longer_each_time(void **state)
{
    Directory directory = {0};
    upb_StringView node = berth_text("a");
    for (int i = 0; i < 9; i++) {
        directory_note_failure(&directory, node, 1000); /* One crash, with many streams. */
    }
    directory_note_failure(&directory, node, 2000);
    assert_int_equal(directory_bench_time(&directory, node, 2000), 0);
    directory_note_failure(&directory, node, 3000);
    directory_note_failure(&directory, node, 4000);
    assert_int_equal(directory_bench_time(&directory, node, 4000), 4000);
    assert_int_equal(directory_bench_time(&directory, node, 8000), 0);
    directory_note_failure(&directory, node, 9000);
    assert_int_equal(directory_bench_time(&directory, node, 9000), 10000);
    directory_note_success(&directory, node);
    directory_note_failure(&directory, node, 9500);
    assert_int_equal(directory_bench_time(&directory, node, 9500), 0);
    directory_free(&directory);
}

static void expect_marks(const Listing *listing, MarkSet marks)
{
    assert_non_null(listing);
    assert_int_equal(listing->marks.count, marks.count);
    for (size_t i = 0; i < marks.count; i++) {
        assert_int_equal(listing->marks.items[i], marks.items[i]);
    }
}

static void differences_add_up_to_the_senders_marks(void **state)
{
    Directory sender = {0};
    Directory early = {0};
    Directory late = {0};
    unsigned seed = 4;
    for (int round = 0; round < 200; round++) {
        uint32_t labels[40];
        size_t count = rand_r(&seed) % COUNT_OF(labels);
        for (size_t i = 0; i < count; i++) {
            labels[i] = (rand_r(&seed) % 50) * 0x05000001U;
        }
        MarkSet marks = marks_from_labels((berth_bytes){labels, count * sizeof *labels});
        berth_v1_Announcement *news = berth_v1_Announcement_new(*state);
        const Listing *own = announcer_record(&sender, 1, news, marks, 0, *state);
        expect_marks(directory_upsert(&early, 1, news, 0), marks);
        if (round >= 100) {
            expect_marks(
                directory_upsert(&late, 1, round % 50 ? news : announcer_repeat(own, *state), 0),
                marks);
        }
        marks_free(&marks);
    }
    directory_free(&sender);
    directory_free(&early);
    directory_free(&late);
}

static Trail trace(const char *secret, const char *scope, const char *digest, const char *messages,
                   upb_Arena *arena)
{
    Marker *marker = marker_open(berth_text(secret));
    Trail trail =
        marker_trace(marker,
                     MESSAGE(Request, arena, "{'cacheScope': '%s', 'generate': {'messages': [%s]}}",
                             scope, messages),
                     berth_text(digest), arena);
    marker_close(marker);
    return trail;
}

static void marks_match_only_the_same_text_key_scope_and_model(void **state)
{
    const char *first = berth_text_format(*state, "{'text': '%09000d'}, {'text': 'Hi'}", 1).data;
    const char *second =
        berth_text_format(*state, "%s, {'text': 'Hello'}, {'text': 'Well?'}", first).data;
    const char *edited = berth_text_format(*state, "{'text': '%09000d'}", 2).data;
    Trail cached = trace("secret", "alice", "m", first, *state);
    MarkSet marks = marks_from_labels((berth_bytes){cached.label.data, cached.label.size});
#define REACH(...) marks_reach(marks, (Trail[]){trace(__VA_ARGS__, *state)})
    assert_int_equal(REACH("secret", "alice", "m", second), 9002);
    assert_int_in_range(REACH("secret", "alice", "m", edited), 9000 * 4 / 5, 8999);
    assert_int_equal(REACH("another", "alice", "m", second), 0);
    assert_int_equal(REACH("secret", "bob", "m", second), 0);
    assert_int_equal(REACH("secret", "alice", "n", second), 0);
    assert_int_in_range(cached.label.size, 1, 100);
    marks_free(&marks);
}

#define CARD "{'id': 'card', 'runtimes': ['RUNTIME_CUDA']}"

static const struct {
    const char *gpus;
    double capacity_gib;
    bool shares_cpu;
    const char *capabilities;
} MACHINES[] = {
    {CARD, 10, false, "generate:7:2 embed:7:2 "},
    {CARD, 2, false, "generate:0:2 embed:0:2 "},
    {CARD, 1.9, false, ""},
    {"", 0, false, ""},
    {"", 0, true, "generate:0:2 embed:0:2 transcribe:0:0 "},
    {CARD, 10, true, "generate:7:2 embed:7:2 transcribe:0:0 "},
    {"{'id': 'card', 'runtimes': ['RUNTIME_CUDA'], 'software': true}", 10, false, ""},
    {"{'id': 'card', 'problem': 'its driver is down'}", 10, false, ""},
    {"{'id': 'card', 'runtimes': ['RUNTIME_HIP']}", 10, false, ""},
};

static void capabilities_follow_from_hardware_and_engines(void **state)
{
    upb_Arena *arena = *state;
    const berth_v1_EngineInfo *engines[] = {
        MESSAGE(EngineInfo, arena,
                "{'name': 'a', 'capabilities': {'kinds': ['generate', 'embed']}, 'check': "
                "{'devices': [{'runtime': 'RUNTIME_CUDA'}]}}"),
        MESSAGE(EngineInfo, arena, "{'name': 'b', 'capabilities': {'kinds': ['transcribe']}}"),
        MESSAGE(EngineInfo, arena, "{'capabilities': {'kinds': ['rerank']}, 'problem': {}}"),
    };
    for (size_t i = 0; i < COUNT_OF(MACHINES); i++) {
        CapabilityInput input = {
            MESSAGE(HardwareProfile, arena, "{'gpus': [%s]}", MACHINES[i].gpus), engines,
            COUNT_OF(engines),
            MESSAGE(NodeStatus, arena,
                    "{'models': [{'placement': {'engine': 'a'}, 'running': 2}], 'pools': [{'name': "
                    "'card', 'capacityBytes': %.0f, 'reservedBytes': %llu}]}",
                    MACHINES[i].capacity_gib * GIB, 3 * GIB),
            MACHINES[i].shares_cpu};
        berth_v1_Announcement *out = berth_v1_Announcement_new(arena);
        capabilities_derive(&input, out, arena);
        size_t count = 0;
        const berth_v1_Capability *const *all = berth_v1_Announcement_capabilities(out, &count);
        const char *text = "";
        for (size_t j = 0; j < count; j++) {
            text = berth_text_format(arena, "%s%.*s:%llu:%u ", text,
                                     BERTH_TEXT_ARGS(berth_v1_Capability_kind(all[j])),
                                     berth_v1_Capability_free_gpu_bytes(all[j]) / GIB,
                                     berth_v1_Capability_leases(all[j]))
                       .data;
        }
        assert_string_equal(text, MACHINES[i].capabilities);
    }
}

static void latency_classes_are_measured_and_ordered(void **state)
{
    assert_true(berth_v1_LATENCY_CLASS_LOCAL < latency_class_of(true, 0.001));
    assert_true(latency_class_of(true, 0.001) < latency_class_of(false, 0.001));
    assert_int_equal(latency_class_of(false, 0.0099), berth_v1_LATENCY_CLASS_MESH);
    assert_true(latency_class_of(false, 0.0099) < latency_class_of(false, 0.010));
    assert_int_equal(latency_class_of(true, 0.010), berth_v1_LATENCY_CLASS_WAN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_ARENA(finds_by_kind_and_least_free_memory),
        WITH_ARENA(an_older_announcement_never_replaces_a_newer),
        WITH_ARENA(age_is_by_the_receivers_clock),
        WITH_ARENA(a_node_that_keeps_failing_is_benched_for_longer_each_time),
        WITH_ARENA(differences_add_up_to_the_senders_marks),
        WITH_ARENA(marks_match_only_the_same_text_key_scope_and_model),
        WITH_ARENA(capabilities_follow_from_hardware_and_engines),
        WITH_ARENA(latency_classes_are_measured_and_ordered),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

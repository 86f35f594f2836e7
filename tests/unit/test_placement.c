/* From announcements to the order of the nodes. Each case differs between two nodes in one thing.
 */
#include "grid/survey.h"
#include "message_text.h"

#define SPEEDS(token_seconds, prefill)                                                   \
    "'speeds': {'tokenSeconds': " #token_seconds ", 'prefillTokensPerSecond': " #prefill \
    ", 'crowding': 0.1, 'loadSeconds': 3, 'tokensPerByte': 0.25, 'answerTokens': 100}"
#define READY "'state': 'MODEL_STATE_READY', 'parallel': 4, "
#define USUAL READY SPEEDS(0.02, 1000)
#define QUICK READY SPEEDS(0.01, 2000)

enum { PROMPT_BYTES = 40000, MARK = 7 };

typedef struct {
    const char *workload;
    const char *offer; /* Further fields of each. */
    const char *announcement;
    double round_trip_seconds;
} Node;

static const struct {
    Node a;
    Node b;
    const char *request;
    const char *order; /* A node that is rejected has a '-'. */
} CASES[] = {
    {{USUAL}, {USUAL}, "", "a b"},
    {{USUAL}, {QUICK}, "", "b a"},
    {{USUAL, .round_trip_seconds = 0.2}, {USUAL}, "", "b a"},
    {{SPEEDS(0.02, 1000)}, {USUAL}, "", "b a"},
    /* A load is worth its time where the node is that much quicker. */
    {{USUAL}, {SPEEDS(0.002, 20000)}, "", "b a"},
    {{USUAL ", 'running': 2"}, {USUAL}, "", "b a"},
    {{QUICK ", 'running': 4, 'waiting': 40"}, {USUAL}, "", "b a"},
    {{QUICK ", 'running': 1, 'backlogBytes': 400000"}, {USUAL}, "", "b a"},
    {{USUAL ", 'running': 4"}, {USUAL ", 'running': 4, 'furthestTokens': 90"}, "", "b a"},
    {{USUAL ", 'pressure': 'PRESSURE_HIGH'"}, {USUAL}, "", "b a"},
    /* It would finish first on the quicker node, but at others' expense. */
    {{QUICK ", 'running': 2"}, {USUAL}, "", "b a"},
    {{QUICK ", 'usualRunning': 0.5"}, {USUAL}, "", "a b"},
    {{QUICK ", 'usualRunning': 0.5, 'cacheDemand': 0.8"}, {USUAL}, "", "b a"},
    {{QUICK ", 'cacheDemand': 0.8"}, {USUAL}, "", "a b"},
    /* A cached prompt outweighs twice the speed. */
    {{QUICK}, {USUAL, .announcement = ", 'marksAdded': [7]"}, "", "b a"},
    {{QUICK, ", 'placement': {'degraded': 'on the CPU'}"}, {USUAL ", 'waiting': 99"}, "", "b a"},
    {{QUICK, ", 'refusal': 'it does not fit'"}, {USUAL}, "", "b -a"},
    {{QUICK, ", 'withheld': 'not shared'"}, {USUAL}, "", "b -a"},
    {{QUICK, .announcement = ", 'draining': true"}, {USUAL}, "", "b -a"},
    {{QUICK}, {USUAL}, ", 'features': ['tools']", "-a -b"},
    {{QUICK}, {USUAL}, ", 'routing': {'engine': 'other'}", "-a -b"},
    {{QUICK}, {USUAL}, ", 'routing': {'engine': 'other', 'allowFallback': true}", "a b"},
    {{QUICK}, {USUAL}, ", 'routing': {'node': 'b'}", "b -a"},
    {{QUICK}, {USUAL}, ", 'routing': {'node': 'b', 'allowFallback': true}", "b -a"},
    {{QUICK}, {USUAL, ", 'refusal': 'no'"}, ", 'routing': {'node': 'b'}", "-a -b"},
    {{QUICK},
     {USUAL, ", 'refusal': 'no'"},
     ", 'routing': {'node': 'b', 'allowFallback': true}",
     "a -b"},
};

static void add_node(Directory *directory, uint64_t id, const char *name, Node node,
                     upb_Arena *arena)
{
    const berth_v1_Announcement *announcement =
        MESSAGE(Announcement, arena,
                "{'node': '%s', 'number': 1, 'whole': true, 'capabilities': [{'kind': 'generate', "
                "'engine': 'e'}], "
                "'inventory': {'offers': [{'model': {'name': 'm', 'digest': 'd'}%s}]}, "
                "'workloads': [{'model': 'm', %s}]%s}",
                name, node.offer ? node.offer : "", node.workload,
                node.announcement ? node.announcement : "");
    listing_measure(directory_upsert(directory, id, announcement, 0), berth_v1_LATENCY_CLASS_MESH,
                    node.round_trip_seconds, false);
}

static Errand errand_for(const char *fields, upb_Arena *arena)
{
    static const Milestone MILESTONE = {MARK, PROMPT_BYTES - 100};
    return (Errand){.request = MESSAGE(Request, arena, "{'kind': 'generate'%s}", fields),
                    .digest = berth_text("d"),
                    .trail = {&MILESTONE, 1, PROMPT_BYTES}};
}

static const char *order(const Directory *directory, const Errand *errand, uint64_t now,
                         upb_Arena *arena)
{
    size_t count = 0;
    NodeView *views = survey_nodes(directory, errand, now, &count, arena);
    Job job = survey_job(errand);
    const NodeView *best = route_node(views, count, &job);
    uint64_t chosen = best ? best->id : 0;
    route_explain_nodes(views, count, &job, berth_v1_RouteDecision_new(arena), arena);
    assert_int_equal(chosen, views[0].rank == RANK_REJECTED ? 0 : views[0].id);
    const char *text = "";
    for (size_t i = 0; i < count; i++) {
        text = berth_text_format(arena, "%s%s%s%.*s", text, i ? " " : "",
                                 views[i].rank == RANK_REJECTED ? "-" : "",
                                 BERTH_TEXT_ARGS(views[i].name))
                   .data;
    }
    return text;
}

static void each_case_in_either_order(void **state)
{
    for (size_t i = 0; i < 2 * COUNT_OF(CASES); i++) {
        Directory directory = {0};
        add_node(&directory, 1 + (i % 2), "a", CASES[i / 2].a, *state);
        add_node(&directory, 2 - (i % 2), "b", CASES[i / 2].b, *state);
        Errand errand = errand_for(CASES[i / 2].request, *state);
        const char *got = order(&directory, &errand, 0, *state);
        if (strcmp(got, CASES[i / 2].order) != 0) {
            fail_msg("case %zu gave '%s'", i / 2, got);
        }
        directory_free(&directory);
    }
}

static void a_reservation_counts_until_the_node_announces_it(void **state)
{
    Directory directory = {0};
    add_node(&directory, 1, "a", (Node){USUAL}, *state);
    add_node(&directory, 2, "b", (Node){USUAL}, *state);
    Errand errand = errand_for("", *state);
    Reservation reservation = {1, berth_text("m"), PROMPT_BYTES};
    directory_reserve(&directory, &reservation);
    assert_string_equal(order(&directory, &errand, 0, *state), "b a");
    directory_confirm(&directory, &reservation);
    assert_string_equal(order(&directory, &errand, 0, *state), "b a");
    berth_v1_Announcement *next =
        BERTH_CLONE(Announcement, directory_get(&directory, 1)->announcement, *state);
    berth_v1_Announcement_set_number(next, 2);
    directory_upsert(&directory, 1, next, 0);
    assert_string_equal(order(&directory, &errand, 0, *state), "a b");
    directory_remove(&directory, 1);
    directory_release(&directory, &reservation);
    assert_string_equal(order(&directory, &errand, 0, *state), "b -a");
    directory_free(&directory);
}

static void a_node_that_failed_is_the_last_resort_and_one_that_refused_is_none(void **state)
{
    Directory directory = {0};
    add_node(&directory, 1, "a", (Node){QUICK}, *state);
    add_node(&directory, 2, "b", (Node){USUAL, ", 'placement': {'degraded': 'on the CPU'}"},
             *state);
    Errand errand = errand_for("", *state);
    for (uint64_t now = 0; now <= 200; now += 100) {
        directory_note_failure(&directory, berth_text("a"), now);
    }
    assert_string_equal(order(&directory, &errand, 1000, *state), "b a");
    assert_string_equal(order(&directory, &errand, 6000, *state), "a b");
    Setback setback = {.node = 1, .message = berth_text("its worker died")};
    errand.setbacks = &(List){(void *[]){&setback}, 1};
    assert_string_equal(order(&directory, &errand, 6000, *state), "b a");
    setback.is_final = true;
    assert_string_equal(order(&directory, &errand, 6000, *state), "b -a");
    directory_free(&directory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_ARENA(each_case_in_either_order),
        WITH_ARENA(a_reservation_counts_until_the_node_announces_it),
        WITH_ARENA(a_node_that_failed_is_the_last_resort_and_one_that_refused_is_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

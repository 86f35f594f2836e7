#include "base/list.h"
#include "bus/bus.h"

#include <cmocka.h>
#include <string.h>

typedef struct {
    Subscriber *subscriber;
    berth_buffer heard; /* "KEY=TEXT " for an artifact, ". " for a bare tick. */
    uint32_t missed;
    bool is_slow;
    bool echoes;
    bool leaves;
} Listener;

static upb_Arena *arena;
static Bus *bus;
static Listener listeners[3];
static berth_error error;
static bool woken;

static void wake(void *owner)
{
    woken = true;
}

static berth_v1_Publication *artifact_of(const char *key, const char *text)
{
    berth_v1_Publication *artifact = berth_v1_Publication_new(arena);
    berth_v1_Publication_set_key(artifact, berth_text(key));
    berth_v1_Publication_set_text(artifact, berth_text(text));
    return artifact;
}

static bool publish(const char *key, const char *text)
{
    return bus_publish(bus, artifact_of(key, text), &error);
}

static bool hear(void *owner, const berth_v1_Publication *artifact)
{
    Listener *listener = owner;
    upb_StringView key = berth_v1_Publication_key(artifact);
    berth_buffer_format(&listener->heard, "%.*s%s%.*s ", BERTH_TEXT_ARGS(key), key.size ? "=" : ".",
                        BERTH_TEXT_ARGS(berth_v1_Publication_text(artifact)));
    listener->missed += berth_v1_Publication_missed(artifact);
    if (listener->echoes) {
        publish("a", "again");
    }
    if (listener->leaves) {
        bus_unsubscribe(bus, listener->subscriber);
    }
    return !listener->is_slow;
}

/* `keys` are separated by spaces. The first tick is counted from time 0. */
static Listener *listen_to(const char *keys, int32_t cadence, uint32_t interval_ms)
{
    berth_v1_Subscription *wish = berth_v1_Subscription_new(arena);
    for (size_t size = 0; *keys; keys += size + (keys[size] == ' ')) {
        size = strcspn(keys, " ");
        berth_v1_Subscription_add_keys(wish, (upb_StringView){keys, size}, arena);
    }
    berth_v1_Subscription_set_cadence(wish, cadence);
    berth_v1_Subscription_set_interval_ms(wish, interval_ms);
    Listener *listener = listeners;
    while (listener->subscriber) {
        listener++;
    }
    listener->subscriber = bus_subscribe(bus, wish, hear, listener, &error);
    bus_tick(bus, 0);
    return listener->subscriber ? listener : NULL;
}
#define LISTEN(keys, cadence, interval_ms) listen_to(keys, berth_v1_CADENCE_##cadence, interval_ms)

static const char *heard_by(Listener *listener, uint64_t now)
{
    bus_tick(bus, now);
    upb_StringView text = {listener->heard.data, listener->heard.size};
    listener->heard.size = 0;
    return berth_text_copy(arena, text).data;
}

static void keys_match_exactly_or_by_prefix(void **state)
{
    Listener *exact = LISTEN("model/load b", EVENT_DRIVEN, 0);
    Listener *prefix = LISTEN("model/* model/loaded", EVENT_DRIVEN, 0);
    Listener *all = LISTEN("*", EVENT_DRIVEN, 0);
    publish("model", "1");
    publish("model/load", "2");
    publish("model/loaded", "3");
    publish("b", "4");
    assert_string_equal(heard_by(exact, 1), "model/load=2 b=4 ");
    assert_string_equal(heard_by(prefix, 1), "model/load=2 model/loaded=3 ");
    assert_string_equal(heard_by(all, 1), "model=1 model/load=2 model/loaded=3 b=4 ");
}

static void each_cadence(void **state)
{
    publish("a", "0");
    const struct {
        berth_v1_Cadence cadence;
        uint32_t interval_ms;
        const char *heard[4]; /* At once; after three artifacts; at two ticks. */
    } rows[] = {
        {berth_v1_CADENCE_EVENT_DRIVEN, 0, {"", "a=1 b=2 a=3 ", "", ""}},
        {berth_v1_CADENCE_ON_ARTIFACT, 0, {"b=2 a=3 ", "b=2 a=3 ", "", ""}},
        {berth_v1_CADENCE_PERIODIC, 100, {"", "", "b=2 a=3 ", ". "}},
        {berth_v1_CADENCE_MIXED, 100, {"", "a=1 b=2 a=3 ", ". ", ". "}},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        Listener *listener = listen_to("*", rows[i].cadence, rows[i].interval_ms);
        assert_string_equal(heard_by(listener, 0), rows[i].heard[0]);
        woken = false;
        publish("a", "1");
        publish("b", "2");
        publish("a", "3");
        assert_true(woken && !listener->heard.size);
        assert_string_equal(heard_by(listener, 99), rows[i].heard[1]);
        assert_string_equal(heard_by(listener, 100), rows[i].heard[2]);
        assert_string_equal(heard_by(listener, 200), rows[i].heard[3]);
        bus_unsubscribe(bus, listener->subscriber);
        listener->subscriber = NULL;
        assert_int_equal(bus_tick(bus, 200), BUS_NEVER);
    }
}

static void there_is_no_default_cadence(void **state)
{
    assert_null(LISTEN("a", UNSPECIFIED, 0));
    assert_non_null(strstr(error.message, "must state its cadence"));
    assert_null(listen_to("a", berth_v1_CADENCE_MIXED + 1, 0));
    assert_null(LISTEN("a", PERIODIC, 0));
    assert_null(LISTEN("a", MIXED, 0));
    assert_null(LISTEN("a", EVENT_DRIVEN, 100));
    assert_null(LISTEN("", ON_ARTIFACT, 0));
}

static void missed_ticks_are_skipped_without_drift(void **state)
{
    Listener *listener = LISTEN("", PERIODIC, 100);
    assert_int_equal(bus_tick(bus, 1050), 1100);
    assert_string_equal(heard_by(listener, 1099), ". ");
    assert_string_equal(heard_by(listener, 1100), ". ");
}

static void pressure_stretches_all_but_steady_intervals(void **state)
{
    Listener *steady = &listeners[2];
    bus_follow(bus, NULL, berth_v1_CADENCE_PERIODIC, 100, hear, steady);
    Listener *yielding = LISTEN("", PERIODIC, 100);
    bus_stretch(bus, 4);
    for (uint64_t now = 0; now < 500; now += 50) {
        bus_tick(bus, now);
    }
    bus_stretch(bus, 1);
    assert_string_equal(heard_by(steady, 499), ". . . . ");
    assert_string_equal(heard_by(yielding, 499), ". ");
    assert_string_equal(heard_by(yielding, 500), ". ");
    assert_string_equal(heard_by(yielding, 600), ". ");
}

static void a_slow_subscriber_holds_nobody_up(void **state)
{
    Listener *slow = LISTEN("a", EVENT_DRIVEN, 0);
    Listener *quick = LISTEN("a", EVENT_DRIVEN, 0);
    slow->is_slow = true;
    for (int i = 0; i < 1000; i++) {
        const char *text = berth_text_format(arena, "%03d", i).data;
        publish("a", text);
        assert_string_equal(heard_by(quick, 1), berth_text_format(arena, "a=%s ", text).data);
    }
    assert_string_equal(heard_by(slow, 1), "a=000 ");
    slow->is_slow = woken = false;
    bus_resume(bus, slow->subscriber);
    assert_true(woken);
    const char *rest = heard_by(slow, 1);
    assert_int_equal(strlen(rest), strlen("a=999 ") * BUS_QUEUE_SIZE);
    assert_non_null(strstr(rest, "a=999 "));
    assert_int_equal(slow->missed, 999 - BUS_QUEUE_SIZE);
    assert_int_equal(quick->missed, 0);
}

static void a_paused_tick_goes_on_when_resumed(void **state)
{
    Listener *listener = LISTEN("*", PERIODIC, 100);
    listener->is_slow = true;
    publish("a", "1");
    publish("b", "2");
    assert_string_equal(heard_by(listener, 100), "a=1 ");
    bus_resume(bus, listener->subscriber);
    assert_string_equal(heard_by(listener, 101), "b=2 ");
}

static void handlers_may_publish_and_unsubscribe(void **state)
{
    Listener *leaving = LISTEN("a", EVENT_DRIVEN, 0);
    Listener *echoing = LISTEN("a", EVENT_DRIVEN, 0);
    leaving->leaves = echoing->echoes = true;
    publish("a", "1");
    publish("a", "2");
    assert_string_equal(heard_by(echoing, 1), "a=1 a=2 ");
    assert_string_equal(heard_by(echoing, 1), "a=again a=again ");
    assert_string_equal(heard_by(leaving, 1), "a=1 ");
}

static void others_keys_are_bounded_and_never_crowd_out_berths(void **state)
{
    Listener *listener = LISTEN("model/*", EVENT_DRIVEN, 0);
    assert_false(publish("", "1"));
    for (int i = 0; i <= BUS_MOST_KEYS; i++) {
        assert_int_equal(publish(berth_text_format(arena, "%d", i).data, ""), i < BUS_MOST_KEYS);
    }
    bus_announce(bus, artifact_of("model/loaded", "m"));
    assert_string_equal(heard_by(listener, 1), "model/loaded=m ");
    assert_true(publish("0", "newer"));
    assert_false(publish("another", ""));
}

static int set_up(void **state)
{
    arena = upb_Arena_New();
    bus = bus_open(wake, NULL);
    return 0;
}

static int tear_down(void **state)
{
    bus_close(bus);
    for (size_t i = 0; i < COUNT_OF(listeners); i++) {
        berth_buffer_free(&listeners[i].heard);
        listeners[i] = (Listener){0};
    }
    upb_Arena_Free(arena);
    return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(keys_match_exactly_or_by_prefix),
        TEST(each_cadence),
        TEST(there_is_no_default_cadence),
        TEST(missed_ticks_are_skipped_without_drift),
        TEST(pressure_stretches_all_but_steady_intervals),
        TEST(a_slow_subscriber_holds_nobody_up),
        TEST(a_paused_tick_goes_on_when_resumed),
        TEST(handlers_may_publish_and_unsubscribe),
        TEST(others_keys_are_bounded_and_never_crowd_out_berths),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

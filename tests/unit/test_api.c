/* The public API, through libberth: with engines in process, in workers, and on another node. */
#include "trust/membership.h"

#include <berth/berth.h>
#include <cmocka.h>
#include <dlfcn.h>
#include <ftw.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

#define PLUGIN(name) ENGINES "/" name ".so"
#define COUNT(tokens)                                                                             \
    "{\"model\": \"p\", \"generate\": {\"prompts\": [{\"text\": \"x\"}], \"maxTokens\": " #tokens \
    "}}"
#define assert_has(text, part) assert_string_equal(strstr(text, part) ? (part) : (text), part)

enum { PATIENCE_MS = 30000 };

static const char *settings;
static berth *server; /* With the model, where that is on another node. */
static berth *guest;
static char home[] = "/tmp/berth-test-XXXXXX";
static berth_error error;

static berth_bytes json(const char *text)
{
    return (berth_bytes){text, strlen(text)};
}

static const char *ask(berth *self, const char *query)
{
    static char text[16384];
    berth_bytes answer;
    bool ok = berth_query(self, BERTH_JSON, json(query), &answer, &error);
    snprintf(text, sizeof text, "%s", ok ? (const char *)answer.data : error.message);
    berth_free(answer);
    return text;
}

static void write_model(const char *script)
{
    FILE *file = fopen("p.puppet", "w");
    assert_non_null(file);
    fputs(script, file);
    fclose(file);
    char size[64] = "\"name\":\"p\"";
    if (*script) {
        snprintf(size, sizeof size, "\"sizeBytes\":\"%zu\"", strlen(script));
    }
    for (int waited = 0; guest; waited++) {
        const char *status = ask(guest, "{\"grid\": {}}");
        if (strstr(status, size) && !strstr(status, "withheld")) {
            break;
        }
        assert_int_in_range(waited, 0, PATIENCE_MS);
        uv_sleep(1);
    }
}

static int start(void **state)
{
    write_model("");
    *state = berth_create(settings, &error);
    return !*state || !berth_load_plugin(*state, PLUGIN("puppet"), &error);
}

static int start_two_nodes(void **state)
{
    if (start((void **)&server) != 0) {
        return 1;
    }
    *state = guest = berth_create("{\"grid\": true}", &error);
    write_model("");
    return !guest;
}

static int finish(void **state)
{
    berth_destroy(*state);
    berth_destroy(server);
    server = guest = NULL;
    return 0;
}

static const char *next(berth_stream *stream)
{
    berth_bytes message;
    assert_int_equal(berth_read(stream, PATIENCE_MS, &message), BERTH_READ_MESSAGE);
    return message.data;
}

static void expect_end(berth_stream *stream)
{
    berth_bytes message;
    assert_int_equal(berth_read(stream, PATIENCE_MS, &message), BERTH_READ_END);
    berth_close(stream);
}

static void expect_failure(bool succeeded, const char *name)
{
    assert_false(succeeded);
    assert_string_equal(berth_error_name(&error), name);
}

static bool gather(void *text, const char *piece)
{
    strncat(text, piece, 8);
    return strlen(text) < 6;
}

static void chats_until_told_to_stop(void **state)
{
    char text[32] = "";
    const berth_message hello = {"user", "Hello"};
    assert_true(berth_chat(*state, "p", &hello, 1, gather, text, &error));
    assert_string_equal(text, "0 1 2 ");
    expect_failure(berth_chat(*state, "q", &hello, 1, gather, text, &error), "model_not_found");
    write_model("emits_bad_text 1");
    expect_failure(berth_chat(*state, "p", &hello, 1, gather, text, &error), "engine_failed");
}

static void events_are_numbered_and_end_once(void **state)
{
    berth_stream *stream = berth_open(*state, BERTH_JSON, json(COUNT(1)), NULL, NULL, &error);
    assert_has(next(stream), "\"number\":\"1\",\"placed\"");
    assert_has(next(stream), "\"number\":\"2\",\"started\"");
    assert_has(next(stream), "\"number\":\"3\",\"delta\"");
    assert_has(next(stream), "\"number\":\"4\",\"done\"");
    berth_cancel(stream);
    expect_end(stream);
}

typedef struct {
    berth *self;
    atomic_bool holds;
    atomic_int events;
    uv_sem_t ended;
    berth_error from_handler;
} Reader;

static bool on_event(void *user, berth_bytes message, bool last)
{
    Reader *reader = user;
    reader->events++;
    if (last) {
        berth_bytes answer;
        berth_query(reader->self, BERTH_JSON, json("{\"node\": {}}"), &answer,
                    &reader->from_handler);
        uv_sem_post(&reader->ended);
    }
    return !reader->holds;
}

static void a_refused_open_never_calls_back(void **state)
{
    Reader reader = {0};
    expect_failure(berth_open(*state, BERTH_JSON, json(COUNT(0)), on_event, &reader, &error),
                   "invalid_request");
    expect_failure(berth_open(*state, BERTH_PROTOBUF, json("\xFF"), on_event, &reader, &error),
                   "invalid_request");
    expect_failure(berth_open(*state, BERTH_JSON, json("{\"model\": \"p\", \"kind\": \"embed\"}"),
                              on_event, &reader, &error),
                   "no_route");
    assert_has(error.message, "puppet: lacks the kind 'embed'");
    ask(*state, "{\"node\": {}}");
    assert_int_equal(reader.events, 0);
}

static void a_paused_stream_waits_and_holds_up_no_other(void **state)
{
    enum { TOKENS = 20000, OTHER_EVENTS = 3 };
    write_model("parallel 1");
    Reader reader = {.self = *state, .holds = true};
    uv_sem_init(&reader.ended, 0);
    berth_stream *held =
        berth_open(*state, BERTH_JSON, json(COUNT(20000)), on_event, &reader, &error);
    berth_stream *other = berth_open(*state, BERTH_JSON, json(COUNT(20000)), NULL, NULL, &error);
    for (int i = 0; i < TOKENS + OTHER_EVENTS; i++) {
        next(other);
    }
    expect_end(other);
    assert_int_in_range(reader.events, 1, TOKENS / 3);
    reader.holds = false;
    berth_resume(held);
    uv_sem_wait(&reader.ended);
    assert_int_equal(reader.events, TOKENS + OTHER_EVENTS);
    assert_string_equal(berth_error_name(&reader.from_handler), "busy");
    berth_close(held);
}

static void cancel_works_in_every_state(void **state)
{
    write_model("parallel 1\nload_ms 50\nfirst_token_ms 600000");
    berth_stream *streams[3];
    for (size_t i = 0; i < 3; i++) {
        streams[i] = berth_open(*state, BERTH_JSON, json(COUNT(9)), NULL, NULL, &error);
    }
    berth_cancel(streams[0]); /* Before the load. */
    assert_has(next(streams[1]), "placed");
    assert_has(next(streams[1]), "started");
    berth_cancel(streams[2]); /* In the queue. */
    berth_cancel(streams[1]); /* In the engine. */
    for (size_t i = 0; i < 3; i++) {
        const char *event = next(streams[i]);
        assert_has(strstr(event, "placed") ? next(streams[i]) : event, "ERROR_CODE_CANCELLED");
        expect_end(streams[i]);
    }
}

static void input_sent_before_and_after_the_load_arrives_in_order(void **state)
{
    write_model("load_ms 50");
    berth_stream *stream = berth_open(
        *state, BERTH_JSON, json("{\"model\": \"p\", \"kind\": \"echo\"}"), NULL, NULL, &error);
    assert_true(berth_send(stream, json("{\"payload\": \"AAAA\"}"), &error));
    assert_true(berth_send(stream, json("{\"payload\": \"BBBB\"}"), &error));
    assert_has(next(stream), "placed");
    assert_has(next(stream), "AAAA");
    assert_has(next(stream), "BBBB");
    assert_true(berth_send(stream, json("{\"payload\": \"CCCC\", \"last\": true}"), &error));
    assert_has(next(stream), "CCCC");
    assert_has(next(stream), "done");
    expect_end(stream);
}

static bool count_echo(void *user, berth_bytes message, bool last)
{
    Reader *reader = user;
    reader->events += strstr(message.data, "\"payload\"") != NULL;
    if (last) {
        reader->holds = strstr(message.data, "\"done\"") == NULL;
        uv_sem_post(&reader->ended);
    }
    return true;
}

static void a_sender_waits_rather_than_pile_input_up(void **state)
{
    enum { INPUTS = 24, DIGITS = 1 << 20 };
    write_model("load_ms 300");
    Reader reader = {0};
    uv_sem_init(&reader.ended, 0);
    berth_stream *stream =
        berth_open(*state, BERTH_JSON, json("{\"model\": \"p\", \"kind\": \"echo\"}"), count_echo,
                   &reader, &error);
    char *input = NULL;
    assert_true(asprintf(&input, "{\"payload\": \"%0*d\"}", DIGITS, 0) > 0);
    for (int i = 0; i < INPUTS; i++) {
        assert_true(berth_send(stream, json(input), &error));
    }
    assert_true(berth_send(stream, json("{\"last\": true}"), &error));
    uv_sem_wait(&reader.ended);
    assert_false(reader.holds);
    assert_int_equal(reader.events, INPUTS);
    berth_close(stream);
    free(input);
}

static void a_deadline_ends_a_stream(void **state)
{
    write_model("token_ms 600000");
    static const char REQUEST[] = "{\"model\": \"p\", \"timeoutSeconds\": 0.3, \"generate\": "
                                  "{\"prompts\": [{\"text\": \"x\"}]}}";
    berth_stream *stream = berth_open(*state, BERTH_JSON, json(REQUEST), NULL, NULL, &error);
    const char *event = next(stream);
    while (!strstr(event, "error")) {
        event = next(stream);
    }
    assert_has(event, "ERROR_CODE_DEADLINE_EXCEEDED");
    expect_end(stream);
}

static void one_scope_cannot_crowd_out_another(void **state)
{
    write_model("parallel 2\nload_ms 50\nfirst_token_ms 600000");
    static const char OTHER[] = "{\"model\": \"p\", \"kind\": \"echo\", \"cacheScope\": \"other\"}";
    berth_stream *crowd[4];
    for (size_t i = 0; i < 4; i++) {
        crowd[i] = berth_open(*state, BERTH_JSON, json(COUNT(9)), NULL, NULL, &error);
    }
    berth_stream *last_to_come = berth_open(*state, BERTH_JSON, json(OTHER), NULL, NULL, &error);
    assert_true(berth_send(last_to_come, json("{\"last\": true}"), &error));
    assert_has(next(last_to_come), "placed");
    berth_close(crowd[0]);
    assert_has(next(last_to_come), "done");
    expect_end(last_to_come);
    for (size_t i = 1; i < 4; i++) {
        berth_close(crowd[i]);
    }
}

static bool note_order(void *user, berth_bytes message, bool last)
{
    static atomic_int ended;
    if (last) {
        *(atomic_int *)user = ++ended;
    }
    return true;
}

static void scopes_take_turns_even_in_a_full_queue(void **state)
{
    enum { CROWD = 1 + 100 }; /* One runs, and BERTH_MAX_WAITING wait. */
    write_model("parallel 1\nload_ms 400");
    static atomic_int places[CROWD + 1];
    static berth_stream *streams[CROWD + 1];
    static const char OTHER[] = "{\"model\": \"p\", \"cacheScope\": \"other\", \"generate\": "
                                "{\"prompts\": [{\"text\": \"x\"}]}}";
    for (size_t i = 0; i <= CROWD; i++) {
        places[i] = 0;
        streams[i] = berth_open(*state, BERTH_JSON, json(i < CROWD ? COUNT(1) : OTHER), note_order,
                                &places[i], &error);
        assert_non_null(streams[i]);
    }
    for (size_t i = 0; i <= CROWD; i++) {
        while (!places[i]) {
            uv_sleep(1);
        }
        berth_close(streams[i]);
    }
    assert_true(places[CROWD] < places[CROWD / 2]);
}

static void come_and_go(void *self)
{
    berth_error own;
    for (int i = 0; i < 100; i++) {
        berth_stream *stream = berth_open(self, BERTH_JSON, json(COUNT(200)), NULL, NULL, &own);
        berth_bytes message;
        for (int left = i % 7 * i;
             left && berth_read(stream, -1, &message) == BERTH_READ_MESSAGE;) {
            left--;
        }
        berth_close(stream);
    }
}

static void threads_open_and_abandon_streams_while_the_model_is_stopped(void **state)
{
    uv_thread_t threads[6];
    for (size_t i = 0; i < 6; i++) {
        uv_thread_create(&threads[i], come_and_go, *state);
    }
    for (size_t i = 0; i < 6; i++) {
        assert_string_equal(ask(*state, "{\"stop\": {}}"), "{\"done\":{}}");
    }
    for (size_t i = 0; i < 6; i++) {
        uv_thread_join(&threads[i]);
    }
    ask(*state, "{\"stop\": {}}");
    assert_null(strstr(ask(*state, "{\"node\": {}}"), "models"));
}

static void loading_twice_changes_nothing_and_one_unload_undoes_it(void **state)
{
    char *once = strdup(ask(*state, "{\"engines\": {}}"));
    assert_true(berth_load_plugin(*state, ENGINES "/../engines/puppet.so", &error));
    assert_string_equal(ask(*state, "{\"engines\": {}}"), once);
    free(once);

    berth_stream *stream = berth_open(*state, BERTH_JSON, json(COUNT(99999)), NULL, NULL, &error);
    expect_failure(berth_unload_plugin(*state, PLUGIN("puppet"), &error), "busy");
    berth_close(stream);
    ask(*state, "{\"stop\": {}}");
    assert_true(berth_unload_plugin(*state, PLUGIN("puppet"), &error));
    assert_null(strstr(ask(*state, "{\"engines\": {}}"), "puppet"));
    expect_failure(berth_unload_plugin(*state, PLUGIN("puppet"), &error), "not_found");
}

static void of_two_engines_with_one_name_the_higher_priority_stays(void **state)
{
    static const char ROUTE[] = "{\"route\": {\"model\": \"p\"}}";
    assert_true(berth_load_plugin(*state, PLUGIN("puppet_senior"), &error));
    assert_has(ask(*state, ROUTE), "\"score\":30");
    assert_has(ask(*state, ROUTE), "\"rejection\":\"duplicate: ");
    expect_failure(berth_load_plugin(*state, PLUGIN("puppet"), &error), "duplicate");
    assert_true(berth_unload_plugin(*state, PLUGIN("puppet_senior"), &error));
    assert_has(ask(*state, ROUTE), "\"score\":20");
}

static void a_plugin_that_cannot_be_used_says_why(void **state)
{
    expect_failure(berth_load_plugin(*state, PLUGIN("puppet_future"), &error), "abi_mismatch");
    expect_failure(berth_load_plugin(*state, PLUGIN("puppet_declining"), &error), "declined");
    expect_failure(berth_load_plugin(*state, "p.puppet", &error), "bad_plugin");
    expect_failure(berth_load_plugin(*state, "none.so", &error), "io");
}

static void a_program_registers_an_engine_of_its_own(void **state)
{
    void *library = dlopen(PLUGIN("puppet_senior"), RTLD_NOW);
    const berth_engine *(*entry)(void) =
        (const berth_engine *(*)(void))dlsym(library, "berth_plugin_entry");
    assert_true(berth_register_engine(*state, entry(), &error));
    char text[32] = "";
    assert_true(
        berth_chat(*state, "p", &(berth_message){"user", "Hello"}, 1, gather, text, &error));
    assert_has(ask(*state, "{\"node\": {}}"), "MODEL_STATE_READY");
    assert_null(strstr(ask(*state, "{\"node\": {}}"), "workerPid"));
}

static void subscribers_read_at_their_own_pace(void **state)
{
    static const char WISH[] =
        "{\"keys\": [\"app/*\", \"model/loaded\"], \"cadence\": \"CADENCE_EVENT_DRIVEN\"}";
    expect_failure(
        berth_subscribe(*state, BERTH_JSON, json("{\"keys\": [\"*\"]}"), NULL, NULL, &error),
        "invalid_request");
    berth_stream *unread = berth_subscribe(*state, BERTH_JSON, json(WISH), NULL, NULL, &error);
    berth_stream *keen = berth_subscribe(*state, BERTH_JSON, json(WISH), NULL, NULL, &error);
    for (int i = 0; i < 1000; i++) {
        assert_true(berth_publish(*state, "other", "no", &error));
        assert_true(berth_publish(*state, "app/news", "yes", &error));
        assert_has(next(keen), "\"text\":\"yes\"");
    }
    berth_stream *request = berth_open(*state, BERTH_JSON, json(COUNT(1)), NULL, NULL, &error);
    assert_has(next(keen), "model/loaded");
    berth_close(request);
    berth_cancel(keen);
    expect_end(keen);
    int before_the_gap = 0;
    while (!strstr(next(unread), "missed")) {
        before_the_gap++;
    }
    assert_int_in_range(before_the_gap, 1, 100);
    berth_close(unread);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    return remove(path);
}

/* The stream contract, which every carrier must keep. */
#define CONTRACT(AS)                                                                        \
    AS(events_are_numbered_and_end_once), AS(a_paused_stream_waits_and_holds_up_no_other),  \
        AS(cancel_works_in_every_state),                                                    \
        AS(input_sent_before_and_after_the_load_arrives_in_order),                          \
        AS(a_sender_waits_rather_than_pile_input_up), AS(a_deadline_ends_a_stream),         \
        AS(one_scope_cannot_crowd_out_another), AS(scopes_take_turns_even_in_a_full_queue), \
        AS(threads_open_and_abandon_streams_while_the_model_is_stopped)
#define TEST(name) cmocka_unit_test_setup_teardown(name, start, finish)
#define REMOTELY(name) cmocka_unit_test_setup_teardown(name, start_two_nodes, finish)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTRACT(TEST),
        TEST(chats_until_told_to_stop),
        TEST(a_refused_open_never_calls_back),
        TEST(loading_twice_changes_nothing_and_one_unload_undoes_it),
        TEST(of_two_engines_with_one_name_the_higher_priority_stays),
        TEST(a_plugin_that_cannot_be_used_says_why),
        TEST(a_program_registers_an_engine_of_its_own),
        TEST(subscribers_read_at_their_own_pace),
    };
    const struct CMUnitTest remote_tests[] = {CONTRACT(REMOTELY)};
    if (!mkdtemp(home) || chdir(home) != 0) {
        return 1;
    }
    setenv("BERTH_HOME", home, true);
    setenv("BERTH_MAX_WAITING", "100", true);
    setenv("BERTH_FORCE_RUNTIME", "cpu", true);
    settings = "{\"modelFolders\": [\".\"]}";
    int failures = cmocka_run_group_tests_name("in process", tests, NULL, NULL);
    settings = "{\"modelFolders\": [\".\"], \"workers\": true}";
    failures += cmocka_run_group_tests_name("in workers", tests, NULL, NULL);
    setenv("BERTH_NO_DISCOVERY", "1", true);
    settings = "{\"modelFolders\": [\".\"], \"grid\": true, \"gridListen\": \"127.0.0.1:0\", "
               "\"shareCpu\": true}";
    failures += !membership_found("only", &error);
    failures += cmocka_run_group_tests_name("on another node", remote_tests, NULL, NULL);
    nftw(home, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    return failures;
}

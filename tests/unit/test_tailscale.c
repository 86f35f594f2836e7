/* The only `tailscale` on PATH is a script that each test writes. */
#include "grid/tailscale.h"

#include <cmocka.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define MACHINES                                                                                  \
    "'nodekey:1': {'HostName': 'Desk.local', 'DNSName': 'desk-1.tail12.ts.net.', 'Online': true," \
    "              'TailscaleIPs': ['100.64.0.1', 'fd7a:115c:a1e0::1']},"                         \
    "'nodekey:2': {'HostName': 'away', 'Online': false, 'TailscaleIPs': ['100.64.0.2']},"         \
    "'nodekey:3': {'HostName': 'bare', 'Online': true, 'TailscaleIPs': null},"                    \
    "'nodekey:4': {'HostName': 'odd', 'DNSName': 4, 'Online': true,"                              \
    "              'TailscaleIPs': [null, 7, 'odd.test', '100.64.0.4/32', '100.64.0.4']},"        \
    "'nodekey:5': {'HostName': '', 'Online': true, 'TailscaleIPs': ['100.64.0.5']},"              \
    "'nodekey:6': null"

static char folder[] = "/tmp/berth-tailscale-XXXXXX";
static const char *program;
static upb_Arena *arena;
static uv_loop_t loop;
static Tailscale *tailscale;
static int answers;

static void count_answer(void *owner)
{
    answers++;
}

static void install(const char *script)
{
    unlink(program);
    FILE *file = fopen(program, "w");
    assert_non_null(file);
    fprintf(file, "#!/bin/sh\n[ \"$*\" = 'status --json' ] || exit 2\n%s\n", script);
    fclose(file);
    chmod(program, S_IRWXU);
}

static void ask(void)
{
    tailscale_ask(tailscale);
    uv_run(&loop, UV_RUN_DEFAULT);
}

/* `json` has single quotes for double ones. */
static void answer_with(const char *json)
{
    char *text = (char *)berth_text_copy(arena, berth_text(json)).data;
    for (char *at = text; *at; at++) {
        *at = *at == '\'' ? '"' : *at;
    }
    install(berth_text_format(arena, "echo '%s'", text).data);
    ask();
}

static const char *found(const char *name)
{
    List addresses = {0};
    tailscale_find(tailscale, berth_text(name), arena, &addresses);
    const char *text = "";
    for (size_t i = 0; i < addresses.count; i++) {
        text = berth_text_format(arena, "%s%s ", text, (char *)addresses.items[i]).data;
    }
    list_free(&addresses);
    return text;
}

static void finds_a_machine_by_any_of_its_names(void **state)
{
    answer_with("{'BackendState': 'Running', 'Peer': {" MACHINES "}}");
    assert_int_equal(answers, 1);
    const char *names[] = {"desk", "DESK", "desk.local", "desk-1", "desk-1.tail12.ts.net"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_string_equal(found(names[i]), "100.64.0.1 fd7a:115c:a1e0::1 ");
    }
    assert_string_equal(found("odd"), "100.64.0.4 ");
    const char *absent[] = {"des", "desk-2", "away", "bare", ""};
    for (size_t i = 0; i < COUNT_OF(absent); i++) {
        assert_string_equal(found(absent[i]), "");
    }
}

static void finds_nothing_when_stopped_or_alone(void **state)
{
    answer_with("{'BackendState': 'Stopped', 'Peer': {" MACHINES "}}");
    assert_string_equal(found("desk"), "");
    answer_with("{'BackendState': 'Running', 'Peer': null}");
    assert_string_equal(found("desk"), "");
    assert_int_equal(answers, 2);
}

static void a_missing_or_broken_program_gives_no_answer(void **state)
{
    ask();
    const char *scripts[] = {"echo 'failed to connect to local tailscaled' >&2; exit 1",
                             "echo '{\"BackendState\": \"Run'", "echo '[]'",
                             "while :; do printf '%65536s' ''; done"};
    for (size_t i = 0; i < COUNT_OF(scripts); i++) {
        install(scripts[i]);
        ask();
    }
    assert_int_equal(answers, 0);
    assert_string_equal(found("desk"), "");
}

static void a_program_that_hangs_is_killed(void **state)
{
    install("kill -STOP $$");
    tailscale_ask(tailscale);
    tailscale_ask(tailscale);
}

static int set_up(void **state)
{
    answers = 0;
    uv_loop_init(&loop);
    tailscale = tailscale_open(&loop, count_answer, NULL);
    return 0;
}

/* The loop runs for as long as any program does. */
static int tear_down(void **state)
{
    tailscale_close(tailscale);
    uv_run(&loop, UV_RUN_DEFAULT);
    unlink(program);
    return uv_loop_close(&loop);
}

int main(void)
{
    arena = upb_Arena_New();
    if (!mkdtemp(folder) || setenv("PATH", folder, true) != 0) {
        return 1;
    }
    program = berth_text_format(arena, "%s/tailscale", folder).data;
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(finds_a_machine_by_any_of_its_names),
        TEST(finds_nothing_when_stopped_or_alone),
        TEST(a_missing_or_broken_program_gives_no_answer),
        TEST(a_program_that_hangs_is_killed),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    rmdir(folder);
    upb_Arena_Free(arena);
    return failed;
}

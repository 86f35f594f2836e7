#include "base/files.h"
#include "cli/command.h"
#include "cli/output.h"
#include "conformance/conformance.h"
#include "http/json.h"
#include "model/catalog.h"
#include "plugin/plugin.h"

#include <stdio.h>
#include <string.h>

typedef struct {
    json_object *checks; /* NULL unless JSON is wanted. */
    size_t counts[3];
} Tally;

static void report(void *owner, const char *carrier, const char *check, CheckOutcome outcome,
                   const char *detail)
{
    static const char *const WORDS[] = {
        [CHECK_PASSED] = "pass", [CHECK_FAILED] = "fail", [CHECK_SKIPPED] = "skip"};
    Tally *tally = owner;
    tally->counts[outcome]++;
    if (!tally->checks) {
        print_line("%s  %s: %s%s%s", WORDS[outcome], carrier, check, *detail ? ": " : "", detail);
        fflush(stdout);
        return;
    }
    json_object *entry = json_push(tally->checks, json_object_new_object());
    json_put(entry, "carrier", json_object_new_string(carrier));
    json_put(entry, "check", json_object_new_string(check));
    json_put(entry, "outcome", json_object_new_string(WORDS[outcome]));
    json_put(entry, "detail", json_object_new_string(detail));
}

static const berth_v1_Model *find_model(const char *name, upb_Arena *arena, berth_error *error)
{
    Catalog *catalog = catalog_open(NULL, 0, error);
    if (catalog && file_status(name).exists) {
        name = catalog_add_file(catalog, name, arena, error);
    }
    const berth_v1_Model *model =
        catalog && name ? catalog_find(catalog, berth_text(name), arena, error) : NULL;
    if (catalog) {
        catalog_close(catalog);
    }
    return model;
}

static bool read_subject(Invocation *invocation, Conformance *suite)
{
    upb_Arena *arena = invocation->arena;
    berth_error *error = &invocation->error;
    const char *plugin = invocation->operands[0];
    const char *model = flag_value(invocation, "model");
    const char *request = flag_value(invocation, "request");
    bool is_builtin = strncmp(plugin, BUILTIN_PREFIX, strlen(BUILTIN_PREFIX)) == 0;
    suite->source = is_builtin ? plugin : path_resolve(arena, plugin, error);
    suite->model = model ? find_model(model, arena, error) : NULL;
    suite->request = request ? FROM_JSON(Request, berth_text(request), arena, error) : NULL;
    return suite->source && !model == !suite->model && !request == !suite->request;
}

static bool run(Invocation *invocation)
{
    Tally tally = {0};
    Conformance suite = {.report = report, .owner = &tally};
    if (!read_subject(invocation, &suite)) {
        return false;
    }
    tally.checks = flag_value(invocation, "json") ? json_object_new_array() : NULL;
    bool passed = conformance_run(&suite);
    if (tally.checks) {
        berth_buffer json = {0};
        json_write(&json, tally.checks);
        puts(json.data);
        berth_buffer_free(&json);
    } else {
        print_line("Checks: %zu pass, %zu fail, %zu skip", tally.counts[CHECK_PASSED],
                   tally.counts[CHECK_FAILED], tally.counts[CHECK_SKIPPED]);
    }
    return passed;
}

static const Flag FLAGS[] = {
    {"model", "MODEL", "A model that it can run, by path or by name", false},
    {"request", "JSON", "A Request that makes ten events or more (default: a generation)", false},
    FLAG_JSON,
    {0},
};

const Command ENGINE_CHECK_COMMAND = {
    .name = "engine check",
    .operands = "PLUGIN",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Run the conformance suite on an engine plugin",
    .flags = FLAGS,
    .run = run,
};

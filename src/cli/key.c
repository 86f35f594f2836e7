#include "cli/command.h"
#include "cli/output.h"
#include "trust/keys.h"

#include <stdio.h>
#include <time.h>

#define STILL_CLOSED                                                                             \
    "Requests still need a key: 'berth key add NAME' makes one, and 'berth key rm --all' lifts " \
    "the need."

static bool run_add(Invocation *invocation)
{
    const char *key = keys_add(invocation->operands[0], flag_value(invocation, "admin") != NULL,
                               invocation->arena, &invocation->error);
    if (!key) {
        return false;
    }
    if (puts(key) == EOF || fflush(stdout) != 0) {
        return BERTH_FAIL(&invocation->error, IO,
                          "cannot print the key; remove it with 'berth key rm', and add it again");
    }
    fputs("Keep this key: it is not shown again. Every request now needs a key, also on "
          "loopback.\n",
          stderr);
    return true;
}

static void add_row(Table *table, const berth_v1_ListedKey *key)
{
    time_t created = (time_t)berth_v1_ListedKey_created_unix_seconds(key);
    struct tm local = {0};
    char day[32] = "";
    if (localtime_r(&created, &local)) {
        strftime(day, sizeof day, "%F", &local);
    }
    table_cell(table, "%.*s", BERTH_TEXT_ARGS(berth_v1_ListedKey_name(key)));
    table_cell(table, "%s", berth_v1_ListedKey_admin(key) ? "admin" : "user");
    table_cell(table, "%s", day);
    table_cell(table, "%s", berth_v1_ListedKey_local(key) ? "this machine only" : "the grid");
}

static bool run_ls(Invocation *invocation)
{
    const berth_v1_KeyList *list = keys_list(invocation->arena, &invocation->error);
    if (!list) {
        return false;
    }
    size_t count = 0;
    const berth_v1_ListedKey *const *keys = berth_v1_KeyList_keys(list, &count);
    if (flag_value(invocation, "json")) {
        PRINT_JSON(KeyList, list);
    } else if (!count && berth_v1_KeyList_keys_required(list)) {
        puts("There is no named key. " STILL_CLOSED);
    } else if (!count) {
        puts("There is no named key; 'berth key add NAME' makes one.");
    } else {
        Table table = table_with((const char *[]){"NAME", "ROLE", "ADDED", "VALID ON", NULL});
        for (size_t i = 0; i < count; i++) {
            add_row(&table, keys[i]);
        }
        table_print(&table);
    }
    return true;
}

/* Says what a removal has left, where that may surprise. */
static bool explain_rest(Invocation *invocation, const char *removed)
{
    const berth_v1_KeyList *list = keys_list(invocation->arena, &invocation->error);
    size_t count = 0;
    const berth_v1_ListedKey *const *keys = list ? berth_v1_KeyList_keys(list, &count) : NULL;
    for (size_t i = 0; i < count; i++) {
        if (berth_text_is(berth_v1_ListedKey_name(keys[i]), removed)) {
            puts("That was this machine's own. The grid's key of the same name is still valid.");
        }
    }
    if (list && !count) {
        puts("That was the last one. " STILL_CLOSED);
    }
    return list != NULL;
}

static bool run_rm(Invocation *invocation)
{
    bool all = flag_value(invocation, "all") != NULL;
    invocation->is_misused = all == (invocation->operand_count == 1);
    if (invocation->is_misused) {
        return BERTH_FAIL(&invocation->error, INVALID_REQUEST,
                          "usage: berth key rm NAME, or berth key rm --all");
    }
    const char *name = all ? NULL : invocation->operands[0];
    if (!(all ? keys_remove_all(&invocation->error) : keys_remove(name, &invocation->error))) {
        return false;
    }
    if (all) {
        puts("Removed every named key. Requests need no key now, unless the owner's is set.");
        return true;
    }
    print_line("Removed %s", name);
    return explain_rest(invocation, name);
}

const Command KEY_ADD_COMMAND = {
    .name = "key add",
    .operands = "NAME",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Make a named API key, and require keys",
    .flags = (const Flag[]){{"admin", NULL, "It may stop models too", false}, {0}},
    .run = run_add,
};

const Command KEY_LS_COMMAND = {
    .name = "key ls",
    .operands = "",
    .summary = "List the named API keys",
    .flags = (const Flag[]){FLAG_JSON, {0}},
    .run = run_ls,
};

const Command KEY_RM_COMMAND = {
    .name = "key rm",
    .operands = "[NAME]",
    .most_operands = 1,
    .summary = "Revoke a named API key",
    .flags = (const Flag[]){{"all", NULL, "Revoke them all, and stop requiring keys", false}, {0}},
    .run = run_rm,
};

#include "cli/command.h"

#include "base/fields.h"
#include "base/log.h"
#include "base/settings.h"
#include "base/text.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

enum { FIRST_FLAG = 256, KEEP_GOING = -1 };

const char *flag_value(const Invocation *invocation, const char *name)
{
    const Flag *flags = invocation->command->flags;
    for (size_t i = 0; flags[i].name; i++) {
        if (strcmp(flags[i].name, name) == 0) {
            return invocation->values[i];
        }
    }
    return NULL;
}

bool flag_to_field(Invocation *invocation, const char *name, const char *type, void *message)
{
    const char *value = flag_value(invocation, name);
    const upb_FieldDef *field = field_find(schema_message(type), name, &invocation->error);
    bool is_switch = upb_FieldDef_CType(field) == kUpb_CType_Bool;
    invocation->is_misused = value && !field_set(message, field, is_switch ? "true" : value,
                                                 invocation->arena, &invocation->error);
    return !invocation->is_misused || berth_error_wrap(&invocation->error, "--%s", name);
}

static void print_help(const Command *command)
{
    printf("%s.\n\nUsage: berth %s [flags]%s%s\n\n", command->summary, command->name,
           *command->operands ? " " : "", command->operands);
    for (const Flag *flag = command->flags; flag->name; flag++) {
        char left[64];
        snprintf(left, sizeof left, "--%s %s", flag->name, flag->value ? flag->value : "");
        printf("  %-28s%s\n", left, flag->help);
    }
    printf("  %-28s%s\n", "--help", "Print this");
}

static int refuse_flag(const Command *command, const char *given)
{
    char name[64];
    snprintf(name, sizeof name, "%s", given + strspn(given, "-"));
    name[strcspn(name, "=")] = '\0';
    Nearest nearest = {.word = name};
    for (const Flag *flag = command->flags; flag->name; flag++) {
        nearest_offer(&nearest, flag->name);
    }
    if (nearest.best) {
        log_error("unknown flag '%s'; did you mean --%s?", given, nearest.best);
    } else {
        log_error("unknown flag '%s'; see 'berth %s --help'", given, command->name);
    }
    return EXIT_USAGE;
}

static int parse_flags(Invocation *invocation, int argc, char **argv)
{
    const Command *command = invocation->command;
    struct option options[MOST_FLAGS + 2] = {{"help", no_argument, NULL, 'h'}};
    for (int i = 0; command->flags[i].name; i++) {
        const Flag *flag = &command->flags[i];
        options[i + 1] = (struct option){flag->name, flag->value != NULL, NULL, FIRST_FLAG + i};
    }
    for (int found = 0; (found = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (found == 'h') {
            print_help(command);
            return EXIT_DONE;
        }
        if (found == ':') {
            log_error("%s needs a value", argv[optind - 1]);
            return EXIT_USAGE;
        }
        if (found < FIRST_FLAG) {
            char letter[] = {'-', (char)optopt, '\0'};
            return refuse_flag(command, optopt && optopt < FIRST_FLAG ? letter : argv[optind - 1]);
        }
        const Flag *flag = &command->flags[found - FIRST_FLAG];
        invocation->values[found - FIRST_FLAG] = optarg ? optarg : "";
        if (flag->is_setting &&
            !settings_set_flag(invocation->settings, flag->name, optarg ? optarg : "true",
                               invocation->arena, &invocation->error)) {
            log_error("--%s: %s", flag->name, invocation->error.message);
            return EXIT_USAGE;
        }
    }
    invocation->operands = argv + optind;
    invocation->operand_count = (size_t)(argc - optind);
    if (invocation->operand_count < command->least_operands ||
        invocation->operand_count > command->most_operands) {
        log_error("usage: berth %s [flags] %s", command->name, command->operands);
        return EXIT_USAGE;
    }
    return KEEP_GOING;
}

int command_run(const Command *command, int argc, char **argv)
{
    Invocation invocation = {.command = command, .arena = upb_Arena_New()};
    invocation.settings = berth_v1_Settings_new(invocation.arena);
    int status = parse_flags(&invocation, argc, argv);
    if (status == KEEP_GOING) {
        bool ok = command->run(&invocation);
        status = ok ? EXIT_DONE : invocation.is_misused ? EXIT_USAGE : EXIT_FAILED;
        fflush(stdout);
        if (!ok && *invocation.error.message) {
            log_error("%s", invocation.error.message);
        }
    }
    upb_Arena_Free(invocation.arena);
    return status;
}

#include "base/log.h"
#include "base/text.h"
#include "cli/command.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

extern const Command SERVE_COMMAND, RUN_COMMAND, PULL_COMMAND, LS_COMMAND, RM_COMMAND, PS_COMMAND,
    STOP_COMMAND, HARDWARE_COMMAND, ENGINES_COMMAND, FIT_COMMAND, ROUTE_COMMAND,
    ENGINE_CHECK_COMMAND;
extern const Command KEY_ADD_COMMAND, KEY_LS_COMMAND, KEY_RM_COMMAND;
extern const Command GRID_INIT_COMMAND, GRID_INVITE_COMMAND, GRID_JOIN_COMMAND, GRID_STATUS_COMMAND,
    GRID_REMOVE_COMMAND, GRID_LEAVE_COMMAND;

static const Command *const COMMANDS[] = {
    &SERVE_COMMAND,       &RUN_COMMAND,         &PULL_COMMAND,      &LS_COMMAND,
    &RM_COMMAND,          &PS_COMMAND,          &STOP_COMMAND,      &HARDWARE_COMMAND,
    &ENGINES_COMMAND,     &FIT_COMMAND,         &ROUTE_COMMAND,     &ENGINE_CHECK_COMMAND,
    &GRID_INIT_COMMAND,   &GRID_INVITE_COMMAND, &GRID_JOIN_COMMAND, &GRID_STATUS_COMMAND,
    &GRID_REMOVE_COMMAND, &GRID_LEAVE_COMMAND,  &KEY_ADD_COMMAND,   &KEY_LS_COMMAND,
    &KEY_RM_COMMAND,
};

static void print_commands(FILE *out)
{
    fputs("Berth turns your machines into one private AI endpoint.\n\n"
          "Usage: berth COMMAND [flags]\n\n",
          out);
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++) {
        fprintf(out, "  %-14s%s\n", COMMANDS[i]->name, COMMANDS[i]->summary);
    }
    fputs("\nEach command has --help. 'berth --version' prints the version.\n", out);
}

/* Returns how many of the arguments spell the command's name, or 0. */
static int match(const Command *command, int argc, char **argv)
{
    size_t first = strcspn(command->name, " ");
    if (strlen(argv[1]) != first || strncmp(argv[1], command->name, first) != 0) {
        return 0;
    }
    if (!command->name[first]) {
        return 1;
    }
    return argc > 2 && strcmp(argv[2], command->name + first + 1) == 0 ? 2 : 0;
}

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    if (argc < 2) {
        print_commands(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 ||
        strcmp(argv[1], "help") == 0) {
        print_commands(stdout);
        return EXIT_DONE;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts("berth " BERTH_VERSION);
        return EXIT_DONE;
    }
    Nearest nearest = {.word = argv[1]};
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++) {
        int words = match(COMMANDS[i], argc, argv);
        if (words) {
            return command_run(COMMANDS[i], argc - words, argv + words);
        }
        nearest_offer(&nearest, COMMANDS[i]->name);
    }
    if (nearest.best) {
        log_error("unknown command '%s'; did you mean '%s'?", argv[1], nearest.best);
    } else {
        log_error("unknown command '%s'; see 'berth --help'", argv[1]);
    }
    return EXIT_USAGE;
}

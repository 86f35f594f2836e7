/* What every command of the `berth` program has in common. */
#pragma once

#include "base/list.h"
#include "base/schema.h"

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };

typedef struct {
    const char *name;  /* Without the dashes. NULL ends a list. */
    const char *value; /* "DIR". NULL for a switch. */
    const char *help;
    bool is_setting; /* It sets the field of berth.v1.Settings with the same name. */
} Flag;

typedef struct Invocation Invocation;

typedef struct {
    const char *name; /* One or two words. */
    const char *operands;
    size_t least_operands;
    size_t most_operands;
    const char *summary;
    const Flag *flags;
    /* Returns false with `invocation->error` set, to have that printed and exit with 1. An empty
     * message prints nothing. */
    bool (*run)(Invocation *invocation);
    bool uses_grid; /* Even with no daemon, unless the settings say no. */
} Command;

enum { MOST_FLAGS = 32 };

struct Invocation {
    const Command *command;
    upb_Arena *arena;
    char **operands;
    size_t operand_count;
    berth_v1_Settings *settings; /* From flags alone: give them to settings_load(). */
    const char *values[MOST_FLAGS];
    berth_error error;
    bool is_misused; /* Set with the error, to exit with 2. */
};

/* The value of a flag: NULL if it was not given, and "" for a switch that was. */
const char *flag_value(const Invocation *invocation, const char *name);

/* If the flag was given, sets the field of the same name in a message of this type. */
bool flag_to_field(Invocation *invocation, const char *name, const char *type, void *message);

#define FLAG_DEVICE \
    {"device", "auto|gpu|any", "gpu: a GPU or nothing; any: allow degraded runs", true}
#define FLAG_THREADS {"threads", "N", "CPU threads for a model (default: the cores)", true}
#define FLAG_CONTEXT {"context", "N", "Tokens in one stream (default: the most that fit)", true}
#define FLAG_NO_DISCOVERY \
    {"no-discovery", NULL, "Find nodes by address only: no multicast, no Tailscale", true}
#define FLAG_JSON {"json", NULL, "Print JSON", false}
#define FLAG_MODELS \
    {"models", "DIR", "A folder of your own models, used in place (repeatable)", true}
#define FLAG_PLUGINS {"plugins", "PATH", "An engine plugin, or a folder of them (repeatable)", true}
#define FLAG_VERBOSE {"verbose", NULL, "Log what the engines log too", true}

/* Parses the arguments after the command's name and runs it. Returns the exit status. */
int command_run(const Command *command, int argc, char **argv);

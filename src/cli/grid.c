/* The commands that change a grid's membership. A running node notices by itself. */
#include "base/log.h"
#include "base/settings.h"
#include "cli/command.h"
#include "cli/daemon.h"
#include "cli/output.h"
#include "grid/address.h"
#include "grid/knock.h"
#include "trust/membership.h"

#include <stdio.h>
#include <string.h>
#include <termios.h>

enum { LONGEST_TOKEN = 4 << 20 };

static bool init(Invocation *invocation)
{
    const berth_v1_Settings *settings =
        settings_load(invocation->settings, NULL, invocation->arena, &invocation->error);
    const char *name =
        settings ? berth_text_copy(invocation->arena, berth_v1_Settings_name(settings)).data : NULL;
    if (!name || !membership_found(name, &invocation->error)) {
        return false;
    }
    print_line("This machine is '%s', the first of a new grid, and holds its key.", name);
    print_line("Add another with 'berth grid invite NAME', and run 'berth serve' on each.");
    return true;
}

/* Where the running daemon listens; or else where it will, by the settings. */
static bool find_own_addresses(Invocation *invocation, List *addresses)
{
    upb_Arena *arena = invocation->arena;
    Daemon daemon;
    berth_v1_Query *query = berth_v1_Query_new(arena);
    berth_v1_Query_mutable_grid(query, arena);
    berth_error ignored;
    const berth_v1_Answer *answer =
        daemon_find(&daemon, arena) ? daemon_ask(&daemon, query, arena, &ignored) : NULL;
    size_t count = 0;
    const berth_v1_GridNode *const *nodes =
        answer ? berth_v1_GridStatus_nodes(berth_v1_Answer_grid(answer), &count) : NULL;
    const upb_StringView *known = count ? berth_v1_GridNode_addresses(nodes[0], &count) : NULL;
    for (size_t i = 0; i < count; i++) {
        list_add(addresses, (void *)berth_text_copy(arena, known[i]).data);
    }
    const berth_v1_Settings *settings = settings_load(NULL, NULL, arena, &invocation->error);
    if (settings && !count) {
        upb_StringView listen = berth_v1_Settings_grid_listen(settings);
        const char *wish = listen.size ? berth_text_copy(arena, listen).data : USUAL_GRID_LISTEN;
        address_list_own(*wish == ':' ? address_at(wish, "0.0.0.0", arena) : wish, arena,
                         addresses);
    }
    return settings != NULL;
}

static bool invite(Invocation *invocation)
{
    List addresses = {0};
    const char *given = flag_value(invocation, "address");
    if (given) {
        list_add(&addresses, (void *)given);
    }
    bool ok = given || find_own_addresses(invocation, &addresses);
    upb_StringView *texts =
        upb_Arena_Malloc(invocation->arena, (addresses.count + 1) * sizeof *texts);
    for (size_t i = 0; i < addresses.count && ok; i++) {
        texts[i] = berth_text(addresses.items[i]);
        ok = address_check(addresses.items[i], &invocation->error);
        invocation->is_misused = given && !ok;
    }
    const char *token = ok ? membership_invite(invocation->operands[0], texts, addresses.count,
                                               invocation->arena, &invocation->error)
                           : NULL;
    list_free(&addresses);
    if (token) {
        puts(token);
        fflush(stdout);
        fputs("On that machine, run 'berth grid join -' and paste this token. It is as secret as a "
              "password.\n",
              stderr);
    }
    return token != NULL;
}

/* A terminal sends no end of file after a paste, so there the first line is all. And it would cut
 * so long a line, if it were left to gather lines itself. */
static const char *read_token(upb_Arena *arena)
{
    berth_buffer text = {0};
    struct termios usual;
    bool is_typed = tcgetattr(fileno(stdin), &usual) == 0;
    if (is_typed) {
        struct termios direct = usual;
        direct.c_lflag &= ~(tcflag_t)ICANON;
        direct.c_cc[VMIN] = 1;
        tcsetattr(fileno(stdin), TCSANOW, &direct);
    }
    for (int letter = 0; text.size < LONGEST_TOKEN && (letter = getchar()) != EOF &&
                         !(is_typed && letter == '\n');) {
        berth_buffer_add(&text, &(char){(char)letter}, 1);
    }
    if (is_typed) {
        tcsetattr(fileno(stdin), TCSANOW, &usual);
    }
    const char *token = berth_text_copy(arena, (upb_StringView){text.data, text.size}).data;
    berth_buffer_free(&text);
    return token;
}

static bool join(Invocation *invocation)
{
    upb_Arena *arena = invocation->arena;
    berth_error *error = &invocation->error;
    const char *token = invocation->operands[0];
    Invitation invitation;
    if (!membership_read_token(strcmp(token, "-") ? token : read_token(arena), &invitation, arena,
                               error)) {
        return false;
    }
    const berth_v1_SignedRoster *sealed =
        BERTH_DECODE(SignedRoster, invitation.signed_roster, arena);
    berth_error detail;
    berth_buffer received = {0};
    KnockOutcome outcome = knock(invitation.identity,
                                 BERTH_DECODE(Roster, berth_v1_SignedRoster_roster(sealed), arena),
                                 &received, &detail);
    upb_StringView latest = berth_text_copy(arena, (upb_StringView){received.data, received.size});
    berth_buffer_free(&received);
    if (outcome > KNOCK_NOBODY_HOME && !flag_value(invocation, "force")) {
        berth_error_set(error, detail.code, "%s%s", detail.message,
                        outcome == KNOCK_UNREACHABLE
                            ? "; check the network and the firewall, or join anyway with --force"
                            : "");
        return false;
    }
    Trust *trust = membership_join(&invitation, error) ? trust_open(error) : NULL;
    if (!trust) {
        return false;
    }
    /* The token's own roster may still hold keys that have been revoked since. */
    trust_adopt(trust, (berth_bytes){latest.data, latest.size});
    trust_close(trust);
    print_line(
        "This machine has joined the grid as '%.*s'.",
        BERTH_TEXT_ARGS(berth_v1_Member_name(berth_v1_Identity_member(invitation.identity))));
    if (outcome == KNOCK_WELCOME) {
        print_line("'%s' answered. Run 'berth serve' here, if it is not running.", detail.message);
    } else if (outcome == KNOCK_NOBODY_HOME) {
        log_warning("for now %s; the nodes meet once 'berth serve' runs on both", detail.message);
    } else {
        log_warning("%s", detail.message);
    }
    return true;
}

static bool remove_member(Invocation *invocation)
{
    if (!membership_remove(invocation->operands[0], &invocation->error)) {
        return false;
    }
    print_line("'%s' is removed. Each node shuts it out as soon as it meets one that knows.",
               invocation->operands[0]);
    return true;
}

static bool leave(Invocation *invocation)
{
    if (!membership_leave(flag_value(invocation, "force") != NULL, &invocation->error)) {
        return false;
    }
    print_line(
        "This machine has left the grid. Its token works until 'berth grid remove' revokes it.");
    berth_error ignored;
    Trust *trust = trust_open(&ignored);
    if (trust && trust_requires_key(trust)) {
        print_line("It still requires an API key; see 'berth key ls'.");
    }
    trust_close(trust);
    return true;
}

const Command GRID_INIT_COMMAND = {
    .name = "grid init",
    .operands = "",
    .summary = "Start a grid, with this machine as the keeper of its key",
    .flags = (const Flag[]){{"name", "NODE", "Its name there (default: the machine's)", true}, {0}},
    .run = init,
};

const Command GRID_INVITE_COMMAND = {
    .name = "grid invite",
    .operands = "NAME",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Print a token with which another machine joins",
    .flags =
        (const Flag[]){{"address", "HOST:PORT", "Where it first connects (default: here)"}, {0}},
    .run = invite,
};

const Command GRID_JOIN_COMMAND = {
    .name = "grid join",
    .operands = "TOKEN",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Join a grid; with '-', the token is read from standard input",
    .flags = (const Flag[]){{"force", NULL, "Join even if no node lets this one in now"}, {0}},
    .run = join,
};

const Command GRID_REMOVE_COMMAND = {
    .name = "grid remove",
    .operands = "NAME",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Shut a member out, on every node",
    .flags = (const Flag[]){{0}},
    .run = remove_member,
};

const Command GRID_LEAVE_COMMAND = {
    .name = "grid leave",
    .operands = "",
    .summary = "Take this machine out of its grid",
    .flags = (const Flag[]){{"force", NULL, "Even if it holds the grid's only key"}, {0}},
    .run = leave,
};

#include "base/log.h"
#include "base/text.h"
#include "cli/session.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static volatile sig_atomic_t interrupted;

typedef struct {
    Session session;
    berth_v1_Request *request;
    berth_v1_Generate *generate;
    berth_buffer answer;
    bool was_placed;
    bool was_cut;
} Chat;

/* A model can be talked into writing escape sequences, which must not reach a terminal. */
static void print_text(upb_StringView text)
{
    char *copy = strndup(text.data, text.size);
    for (char *rest = copy; isatty(STDOUT_FILENO) && *(rest += strspn(rest, "\n\t"));) {
        size_t size = strcspn(rest, "\n\t");
        text_disarm(rest, size);
        rest += size;
    }
    fputs(copy, stdout);
    free(copy);
    /* Nobody reads on, as after `| head`. */
    interrupted |= fflush(stdout) != 0;
}

static void on_event(void *owner, const berth_v1_Event *event)
{
    Chat *chat = owner;
    const berth_v1_Placement *placement = berth_v1_Event_placed(event);
    if (placement && !chat->was_placed && berth_v1_Placement_degraded(placement).size) {
        log_warning("degraded: %.*s", BERTH_TEXT_ARGS(berth_v1_Placement_degraded(placement)));
    }
    chat->was_placed |= placement != NULL;
    const berth_v1_Delta *delta = berth_v1_Event_delta(event);
    upb_StringView text = delta ? berth_v1_Delta_text(delta) : berth_text("");
    if (text.size) {
        berth_buffer_add(&chat->answer, text.data, text.size);
        print_text(text);
    }
    if (delta) {
        chat->was_cut = berth_v1_Delta_finish_reason(delta) == berth_v1_FINISH_REASON_LENGTH;
    }
}

static void add_message(Chat *chat, const char *role, upb_StringView text)
{
    upb_Arena *arena = chat->session.invocation->arena;
    berth_v1_Message *message = berth_v1_Generate_add_messages(chat->generate, arena);
    berth_v1_Message_set_role(message, berth_text(role));
    berth_v1_Message_set_text(message, berth_text_mend(arena, text));
}

static void on_interrupt(int number)
{
    interrupted = true;
}

static bool take_turn(Chat *chat, upb_StringView question)
{
    add_message(chat, "user", question);
    chat->answer.size = 0;
    chat->was_cut = false;
    interrupted = false;
    signal(SIGINT, on_interrupt);
    bool ok = session_stream(&chat->session, chat->request,
                             &(StreamReader){on_event, chat, &interrupted});
    signal(SIGINT, SIG_DFL);
    if (chat->answer.size) {
        puts("");
        fflush(stdout);
        add_message(chat, "assistant", (upb_StringView){chat->answer.data, chat->answer.size});
    } else {
        size_t count = 0;
        berth_v1_Generate_messages(chat->generate, &count);
        berth_v1_Generate_resize_messages(chat->generate, count - 1,
                                          chat->session.invocation->arena);
    }
    if (chat->was_cut && !berth_v1_Generate_has_max_tokens(chat->generate)) {
        log_warning("the answer was cut off, because the context is full");
    }
    return ok;
}

static bool converse(Chat *chat)
{
    const berth_error *error = &chat->session.invocation->error;
    fputs("Ctrl-C stops an answer, and Ctrl-D ends the chat.\n", stderr);
    char *line = NULL;
    size_t room = 0;
    bool ok = true;
    while (ok && fputs("\n> ", stderr) >= 0 && getline(&line, &room, stdin) >= 0) {
        upb_StringView question = {line, strcspn(line, "\r\n")};
        if (question.size && !take_turn(chat, question) && !interrupted) {
            /* Once the model has answered, one failed turn need not end the chat. */
            ok = chat->was_placed;
            if (ok) {
                log_error("%s", error->message);
            }
        }
    }
    fputs("\n", stderr);
    free(line);
    return ok;
}

/* The operands, then whatever is piped in. */
static bool answer_once(Chat *chat)
{
    Invocation *invocation = chat->session.invocation;
    berth_buffer question = {0};
    berth_buffer piped = {0};
    for (size_t i = 1; i < invocation->operand_count; i++) {
        berth_buffer_format(&question, "%s%s", i > 1 ? " " : "", invocation->operands[i]);
    }
    struct stat input;
    bool is_piped =
        fstat(STDIN_FILENO, &input) == 0 && (S_ISFIFO(input.st_mode) || S_ISREG(input.st_mode));
    char block[4096];
    for (size_t size = 0;
         (is_piped || !question.size) && (size = fread(block, 1, sizeof block, stdin)) > 0;) {
        berth_buffer_add(&piped, block, size);
    }
    if (piped.size) {
        berth_buffer_drop(&piped, strncmp(piped.data, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0);
        berth_buffer_add_text(&question, question.size ? "\n\n" : "");
        berth_buffer_add(&question, piped.data, piped.size);
    }
    bool ok = question.size ? take_turn(chat, (upb_StringView){question.data, question.size})
                            : BERTH_FAIL(&invocation->error, INVALID_REQUEST,
                                         "there is no prompt: give one, or pipe it in");
    berth_buffer_free(&question);
    berth_buffer_free(&piped);
    return ok;
}

static bool run(Invocation *invocation)
{
    upb_Arena *arena = invocation->arena;
    Chat chat = {.request = berth_v1_Request_new(arena)};
    chat.generate = berth_v1_Request_mutable_generate(chat.request, arena);
    berth_v1_Sampling *sampling = berth_v1_Generate_mutable_sampling(chat.generate, arena);
    if (!flag_to_field(invocation, "max-tokens", "Generate", chat.generate) ||
        !flag_to_field(invocation, "temperature", "Sampling", sampling) ||
        !flag_to_field(invocation, "seed", "Sampling", sampling) ||
        !session_open(&chat.session, invocation, invocation->operands[0])) {
        return false;
    }
    berth_v1_Request_set_model(chat.request, berth_text(chat.session.model));
    if (flag_value(invocation, "system")) {
        add_message(&chat, "system", berth_text(flag_value(invocation, "system")));
    }
    bool ok = invocation->operand_count == 1 && isatty(STDIN_FILENO) ? converse(&chat)
                                                                     : answer_once(&chat);
    session_close(&chat.session);
    berth_buffer_free(&chat.answer);
    return ok;
}

static const Flag FLAGS[] = {
    {"system", "TEXT", "A system message", false},
    {"max-tokens", "N", "Stop an answer after so many tokens", false},
    {"temperature", "T", "0 always picks the likeliest token", false},
    {"seed", "N", "For an answer that can be repeated", false},
    FLAG_MODELS,
    FLAG_PLUGINS,
    FLAG_DEVICE,
    FLAG_THREADS,
    FLAG_CONTEXT,
    FLAG_VERBOSE,
    {0},
};

const Command RUN_COMMAND = {
    .name = "run",
    .operands = "MODEL [PROMPT]",
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Get one answer, or chat at the terminal",
    .flags = FLAGS,
    .run = run,
    .uses_grid = true,
};

/* The answer is Tailscale's `ipnstate.Status`. Its makers warn that the format may change, so a
 * field that is missing, null or of another type only means that there is nothing to find. */
#include "grid/tailscale.h"

#include "base/log.h"

#include <json.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* A machine takes about 1.5 KiB. */
enum { MOST_OUTPUT = 8 << 20, READ_SIZE = 64 << 10 };

/* One run of the program. It frees itself once the process is gone and its output is closed. */
typedef struct {
    Tailscale *asker; /* NULL once nobody waits for the answer. */
    uv_process_t process;
    uv_pipe_t pipe;
    int open_handles;
    berth_buffer output;
} Question;

struct Tailscale {
    uv_loop_t *loop;
    void (*on_answer)(void *owner);
    void *owner;
    Question *question;
    json_object *status;
};

static json_object *field(json_object *object, const char *name, json_type type)
{
    json_object *value = NULL;
    json_object_object_get_ex(object, name, &value);
    return json_object_is_type(value, type) ? value : NULL;
}

static upb_StringView text_field(json_object *object, const char *name)
{
    json_object *value = field(object, name, json_type_string);
    return berth_text(value ? json_object_get_string(value) : "");
}

static void take_answer(Tailscale *tailscale, const berth_buffer *output)
{
    json_object *status = output->size ? json_tokener_parse(output->data) : NULL;
    if (!field(status, "BackendState", json_type_string)) {
        json_object_put(status);
        return;
    }
    json_object_put(tailscale->status);
    tailscale->status = status;
    tailscale->on_answer(tailscale->owner);
}

static void on_closed(uv_handle_t *handle)
{
    Question *question = handle->data;
    if (--question->open_handles > 0) {
        return;
    }
    if (question->asker) {
        question->asker->question = NULL;
        take_answer(question->asker, &question->output);
    }
    berth_buffer_free(&question->output);
    free(question);
}

static void close_output(Question *question)
{
    if (!uv_is_closing((uv_handle_t *)&question->pipe)) {
        uv_close((uv_handle_t *)&question->pipe, on_closed);
    }
}

static void abandon(Tailscale *tailscale)
{
    Question *question = tailscale->question;
    if (!question) {
        return;
    }
    tailscale->question = NULL;
    question->asker = NULL;
    if (uv_is_active((uv_handle_t *)&question->process)) {
        uv_process_kill(&question->process, SIGKILL);
    }
    close_output(question);
}

static void on_exit_of_program(uv_process_t *process, int64_t status, int signal)
{
    uv_close((uv_handle_t *)process, on_closed);
}

static void make_room(uv_handle_t *pipe, size_t suggested, uv_buf_t *room)
{
    Question *question = pipe->data;
    *room = uv_buf_init(berth_buffer_reserve(&question->output, READ_SIZE), READ_SIZE);
}

static void on_output(uv_stream_t *pipe, ssize_t size, const uv_buf_t *room)
{
    Question *question = pipe->data;
    if (size < 0) {
        close_output(question);
        return;
    }
    question->output.size += (size_t)size;
    question->output.data[question->output.size] = '\0';
    if (question->output.size > MOST_OUTPUT) {
        log_debug("tailscale: the status is too long to read");
        abandon(question->asker);
    }
}

Tailscale *tailscale_open(uv_loop_t *loop, void (*on_answer)(void *owner), void *owner)
{
    Tailscale *tailscale = BERTH_NEW(Tailscale);
    *tailscale = (Tailscale){.loop = loop, .on_answer = on_answer, .owner = owner};
    return tailscale;
}

void tailscale_close(Tailscale *tailscale)
{
    if (tailscale) {
        abandon(tailscale);
        json_object_put(tailscale->status);
        free(tailscale);
    }
}

void tailscale_ask(Tailscale *tailscale)
{
    abandon(tailscale);
    Question *question = BERTH_NEW(Question);
    question->open_handles = 2;
    uv_pipe_init(tailscale->loop, &question->pipe, false);
    const char *arguments[] = {"tailscale", "status", "--json", NULL};
    uv_stdio_container_t descriptors[] = {
        {.flags = UV_IGNORE},
        {.flags = UV_CREATE_PIPE | UV_WRITABLE_PIPE, .data.stream = (uv_stream_t *)&question->pipe},
        {.flags = UV_IGNORE},
    };
    uv_process_options_t options = {
        .file = arguments[0],
        .args = (char **)arguments,
        .stdio = descriptors,
        .stdio_count = COUNT_OF(descriptors),
        .exit_cb = on_exit_of_program,
    };
    int status = uv_spawn(tailscale->loop, &question->process, &options);
    question->process.data = question;
    question->pipe.data = question;
    if (status != 0) {
        uv_close((uv_handle_t *)&question->process, on_closed);
        close_output(question);
        return;
    }
    question->asker = tailscale;
    tailscale->question = question;
    uv_read_start((uv_stream_t *)&question->pipe, make_room, on_output);
}

static upb_StringView first_label(upb_StringView name)
{
    const char *dot = name.size ? memchr(name.data, '.', name.size) : NULL;
    name.size = dot ? (size_t)(dot - name.data) : name.size;
    return name;
}

/* One machine goes by "desk", "Desk.local" and "desk.tail1234.ts.net.". A namesake costs only a
 * failed handshake. */
static bool same_machine(upb_StringView a, upb_StringView b)
{
    a = first_label(a);
    b = first_label(b);
    return a.size > 0 && a.size == b.size && strncasecmp(a.data, b.data, a.size) == 0;
}

/* Spelled anew from its bytes, so that nothing else in the text, such as a zone, gets through. */
static void add_address(json_object *given, upb_Arena *arena, List *addresses)
{
    if (!json_object_is_type(given, json_type_string)) {
        return;
    }
    const char *text = json_object_get_string(given);
    int family = strchr(text, ':') ? AF_INET6 : AF_INET;
    struct in6_addr bytes;
    char spelled[INET6_ADDRSTRLEN];
    if (uv_inet_pton(family, text, &bytes) == 0 &&
        uv_inet_ntop(family, &bytes, spelled, sizeof spelled) == 0) {
        list_add(addresses, (void *)berth_text_copy(arena, berth_text(spelled)).data);
    }
}

void tailscale_find(const Tailscale *tailscale, upb_StringView name, upb_Arena *arena,
                    List *addresses)
{
    /* A stopped backend may still list the machines that it knew. */
    json_object *machines = field(tailscale->status, "Peer", json_type_object);
    if (!machines || !berth_text_is(text_field(tailscale->status, "BackendState"), "Running")) {
        return;
    }
    struct json_object_iterator end = json_object_iter_end(machines);
    for (struct json_object_iterator at = json_object_iter_begin(machines);
         !json_object_iter_equal(&at, &end); json_object_iter_next(&at)) {
        json_object *machine = json_object_iter_peek_value(&at);
        json_object *given = field(machine, "TailscaleIPs", json_type_array);
        if (given && json_object_get_boolean(field(machine, "Online", json_type_boolean)) &&
            (same_machine(name, text_field(machine, "HostName")) ||
             same_machine(name, text_field(machine, "DNSName")))) {
            for (size_t i = 0; i < json_object_array_length(given); i++) {
                add_address(json_object_array_get_idx(given, i), arena, addresses);
            }
        }
    }
}

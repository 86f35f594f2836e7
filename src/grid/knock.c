#include "grid/knock.h"

#include "base/sockets.h"
#include "grid/switchboard.h"

enum { PATIENCE_MS = 4000 };

/* Zenoh does not say why it cannot connect, so each address is tried with plain TCP too. */
typedef struct {
    uv_tcp_t socket;
    uv_connect_t request;
    const char *address;
    int status;
    bool is_pending;
} Door;

typedef struct {
    upb_Arena *arena;
    berth_error *detail;
    KnockOutcome outcome;
    berth_buffer *latest_roster;
    bool is_answered;
} Caller;

static void on_greeted(void *owner, Connection *connection)
{
    Caller *caller = owner;
    upb_StringView name = berth_v1_Greeting_node(connection->greeting);
    caller->is_answered = true;
    if (connection_is_understood(connection)) {
        caller->outcome = KNOCK_WELCOME;
        berth_error_set(caller->detail, 0, "%.*s", BERTH_TEXT_ARGS(name));
    } else {
        caller->outcome = KNOCK_OTHER_VERSION;
        BERTH_FAIL(caller->detail, UNSUPPORTED, "'%.*s' answered, but %s", BERTH_TEXT_ARGS(name),
                   greeting_explain_mismatch(connection->greeting, caller->arena));
    }
}

static void on_notice(void *owner, Connection *connection, const berth_v1_Notice *notice)
{
    berth_buffer *latest = ((Caller *)owner)->latest_roster;
    upb_StringView roster = berth_v1_Notice_roster(notice);
    if (!latest->size) {
        berth_buffer_add(latest, roster.data, roster.size);
    }
}

static void ignore_frame(void *owner, Connection *connection, const Frame *frame)
{
}

static void ignore_break(void *owner, Connection *connection, const char *why)
{
}

static void on_door(uv_connect_t *request, int status)
{
    Door *door = (Door *)request->handle;
    door->status = status == UV_ECANCELED ? UV_ETIMEDOUT : status;
    door->is_pending = false;
}

static void try_door(uv_loop_t *loop, Door *door, upb_Arena *arena)
{
    berth_error ignored;
    struct addrinfo *found = socket_resolve(door->address, arena, &ignored);
    uv_tcp_init(loop, &door->socket);
    int status = found ? uv_tcp_connect(&door->request, &door->socket, found->ai_addr, on_door)
                       : UV_EAI_NONAME;
    door->is_pending = status == 0;
    door->status = status ? status : UV_ETIMEDOUT;
    if (found) {
        freeaddrinfo(found);
    }
}

static bool may_yet_open(const Door *doors, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (doors[i].is_pending || doors[i].status == 0) {
            return true;
        }
    }
    return false;
}

static KnockOutcome explain_silence(const Switchboard *board, const Door *doors, size_t count,
                                    berth_error *detail)
{
    const char *shunner = switchboard_find_shunner(board);
    if (shunner) {
        BERTH_FAIL(detail, FORBIDDEN,
                   "refused by the node at %s: this member has been removed; ask for a new token",
                   shunner);
        return KNOCK_REFUSED;
    }
    KnockOutcome outcome = KNOCK_UNREACHABLE;
    berth_buffer causes = {0};
    for (size_t i = 0; i < count && outcome != KNOCK_REFUSED; i++) {
        berth_buffer_format(&causes, "%s%s: %s", i ? "; " : "", doors[i].address,
                            doors[i].status ? uv_strerror(doors[i].status) : "it answers");
        outcome = doors[i].status == UV_ECONNREFUSED ? KNOCK_NOBODY_HOME : outcome;
        BERTH_FAIL(detail, NETWORK, "the grid is unreachable (%s)", causes.data);
        if (doors[i].status == 0) {
            outcome = KNOCK_REFUSED;
            BERTH_FAIL(detail, FORBIDDEN,
                       "refused at %s: what listens there is no node of this token's grid",
                       doors[i].address);
        }
    }
    berth_buffer_free(&causes);
    return outcome;
}

static void on_alarm(uv_timer_t *alarm)
{
}

KnockOutcome knock(const berth_v1_Identity *identity, const berth_v1_Roster *roster,
                   berth_buffer *latest_roster, berth_error *detail)
{
    if (!sessions_prepare(detail)) {
        return KNOCK_REFUSED;
    }
    uv_loop_t loop;
    uv_loop_init(&loop);
    Caller caller = {.arena = upb_Arena_New(), .detail = detail, .latest_roster = latest_roster};
    Switchboard board = {
        .loop = &loop,
        .identity = identity,
        .greeting = greeting_new(identity, berth_v1_Member_name(berth_v1_Identity_member(identity)),
                                 true, PATIENCE_MS, caller.arena),
        .handlers = {on_greeted, on_notice, ignore_frame, ignore_break, &caller},
    };
    size_t count = 0;
    const upb_StringView *given = berth_v1_Identity_addresses(identity, &count);
    Door *doors = upb_Arena_Malloc(caller.arena, (count + 1) * sizeof *doors);
    List addresses = {0};
    for (size_t i = 0; i < count; i++) {
        doors[i].address = berth_text_copy(caller.arena, given[i]).data;
        list_add(&addresses, (void *)doors[i].address);
        try_door(&loop, &doors[i], caller.arena);
    }
    switchboard_admit(&board, roster);
    switchboard_dial(&board, &addresses);

    uv_timer_t alarm;
    uv_timer_init(&loop, &alarm);
    uv_update_time(&loop);
    uv_timer_start(&alarm, on_alarm, PATIENCE_MS, 0);
    while (!latest_roster->size && uv_is_active((uv_handle_t *)&alarm) &&
           may_yet_open(doors, count)) {
        uv_run(&loop, UV_RUN_ONCE);
    }
    if (!caller.is_answered) {
        BERTH_FAIL(detail, NETWORK, "the token names no address");
        caller.outcome = explain_silence(&board, doors, count, detail);
    }

    switchboard_close(&board);
    for (size_t i = 0; i < count; i++) {
        uv_close((uv_handle_t *)&doors[i].socket, NULL);
    }
    uv_close((uv_handle_t *)&alarm, NULL);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);
    list_free(&addresses);
    upb_Arena_Free(caller.arena);
    return caller.outcome;
}

/* Where a command sends its queries and requests: to the daemon of this BERTH_HOME if one runs,
 * and otherwise to a Berth inside this process. */
#pragma once

#include "cli/command.h"
#include "cli/daemon.h"

#include <berth/berth.h>

typedef struct {
    Invocation *invocation; /* Takes every error. */
    Daemon daemon;
    berth *embedded; /* NULL where the daemon is used. */
    const char *model;
} Session;

/* `model` is the MODEL operand, or NULL; `session->model` is then the name to ask for. A daemon
 * knows neither a path nor this command's settings, so with either the session is embedded. */
bool session_open(Session *session, Invocation *invocation, const char *model);
void session_close(Session *session);

const berth_v1_Answer *session_ask(Session *session, const berth_v1_Query *query);

/* Opens, asks and closes. */
const berth_v1_Answer *session_ask_once(Invocation *invocation, const berth_v1_Query *query);

/* Hands over each event but `error`, which fails the call. */
bool session_stream(Session *session, const berth_v1_Request *request, const StreamReader *reader);

/* Answers a berth.v1.Query, for the C API, the HTTP server and so the command line. */
#pragma once

#include "dispatch/core.h"

/* The answer lasts for the call. */
typedef void (*AnswerHandler)(void *owner, const berth_v1_Answer *answer);

/* Copies the query. The handler runs exactly once: within this call, or later. */
void query_ask(Core *core, const berth_v1_Query *query, AnswerHandler handler, void *owner);

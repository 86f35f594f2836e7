/* The gate's verdict on a model that is still on the hub, for a FitQuery with `hub` set. */
#pragma once

#include "http/relay.h"

/* As relay_query(), once another thread has fetched the model's headers. */
void hub_fit_ask(Exchange *exchange, const berth_v1_Query *query, AnswerWriter write);

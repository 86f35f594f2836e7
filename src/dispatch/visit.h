/* Streams that other nodes open here. These are GridHandlers, and `core` is the Core. */
#pragma once

#include "grid/connection.h"

void visit_receive(void *core, Connection *connection, const Frame *frame);
/* Nobody is left to read them, so their work stops. */
void visit_end_all(void *core, Connection *connection);

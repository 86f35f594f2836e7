/* Errors over HTTP. */
#pragma once

#include "base/schema.h"

unsigned error_status(int32_t code);

/* Appends {"error": {...}} in OpenAI's shape, which Berth's own routes use too. */
void error_write(const berth_error *error, berth_buffer *out);

/* What every request goes through, whichever front it came by. */
#pragma once

#include "base/schema.h"

enum { MOST_CHOICES = 128, MOST_STOPS = 64, LONGEST_STOP = 1024, MOST_TOP_LOGPROBS = 20 };

/* Checks the request, and fills in its kind and the features that its fields need. */
bool request_complete(berth_v1_Request *request, upb_Arena *arena, berth_error *error);

/* Takes from the model's settings whatever the request leaves open. */
void request_apply_defaults(berth_v1_Request *request, const berth_v1_ModelSettings *settings,
                            upb_Arena *arena);

/* A pull from the hub. */
#pragma once

#include "pull/pull.h"

/* As pull_model(), where the request's source is REPO[:QUANT]. */
bool pull_from_hub(const PullRequest *request, upb_Arena *arena, PullResult *result,
                   berth_error *error);

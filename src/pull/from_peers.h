/* A pull from the nodes that have a model. */
#pragma once

#include "pull/guest.h"
#include "pull/holding.h"
#include "pull/pull.h"

/* As pull_model(), for a model that one of the guest's peers offers. */
bool pull_from_peers(const PullRequest *request, Guest *guest, const Holding *chosen,
                     upb_Arena *arena, PullResult *result, berth_error *error);

/* Picks the engine for a request. Pure: the same input gives the same decision, whatever order
 * the engines come in. */
#pragma once

#include "base/schema.h"

enum { SCORE_PREFERRED_RUNTIME = 30, SCORE_NATIVE_FORMAT = 10 };

typedef struct {
    const berth_v1_EngineInfo *const *engines;
    size_t engine_count;
    const berth_v1_HardwareProfile *hardware;
    const berth_v1_Model *model;
    const berth_v1_Request *request; /* With no kind, any kind will do. */
} RouteInput;

/* The decision borrows text from the input. */
berth_v1_RouteDecision *route_engine(const RouteInput *input, upb_Arena *arena);

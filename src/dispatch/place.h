/* From a model's name to the engine that will run it. */
#pragma once

#include "dispatch/core.h"

/* Finds the request's model and routes it. NULL if there is no such model; otherwise the decision,
 * which may be a refusal. Fills `question` where an engine won. The request must be complete. */
berth_v1_RouteDecision *place_request(Core *core, const berth_v1_Request *request,
                                      FitQuestion *question, upb_Arena *arena, berth_error *error);

/* The same with no request at hand: whichever engine reads the model best, for any kind. */
bool place_model(Core *core, const berth_v1_Model *model, FitQuestion *question, upb_Arena *arena,
                 berth_error *error);

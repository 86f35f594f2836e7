/* call.c is a call's front, and retry.c finds its attempts.
 *
 * An attempt's last event only records what happened. The next attempt starts, and a call that was
 * cut short ends, in the call's own step. So no handler runs from within the call that causes it.
 */
#pragma once

#include "dispatch/attempt.h"
#include "dispatch/call.h"
#include "node/transcript.h"

struct Call {
    Core *core;
    upb_Arena *arena;
    EventHandler on_event; /* NULL once the reader is gone, or has had its last event. */
    void *owner;
    uint64_t events;
    Deferred *step; /* Opened when it is first needed. */
    uint64_t deadline;
    bool paused;
    berth_error *failure; /* Why the call is being cut short. */

    Attempt attempt;
    bool is_placed;
    List early_inputs; /* upb_StringViews, kept until a node has taken the request on. */
    size_t early_bytes;

    /* For another attempt. */
    berth_buffer request; /* Empty where there can be none. */
    Target target;        /* Its name is empty until the model has been found. */
    Transcript transcript;
    bool is_resumed;
    bool is_moving; /* Its attempt was cancelled, to get off a node that drains. */
    List setbacks;
    Constraints constraints;
    unsigned crashes;
    size_t removals; /* The grid's, when it began or last failed. */
    const berth_v1_Error *last_error;
    const berth_v1_Error *interruption; /* The last that broke off an attempt which had begun. */
    uint64_t waits_until;
};

void call_on_attempt_event(void *owner, berth_v1_Event *event, upb_Arena *arena);

typedef enum { TRY_STARTED, TRY_LATER, TRY_FAILED } TryOutcome;

/* `request` is NULL after the first time. */
TryOutcome retry_start(Call *call, berth_v1_Request *request, upb_Arena *scratch,
                       berth_error *error);
/* Returns whether there is to be another attempt. */
bool retry_note_failure(Call *call, const berth_v1_Error *error);
/* Whether its node drains, and another could go on. */
bool retry_should_move(Call *call);

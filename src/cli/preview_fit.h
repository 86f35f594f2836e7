/* The gate's verdict on a model that is still on the hub, or on a peer. */
#pragma once

#include "cli/session.h"

typedef enum {
    ROOM_NOW,   /* What is free, and what the daemon's models hold. */
    ROOM_EMPTY, /* All the memory that the devices have. */
} Room;

/* NULL with the session's error if there is no verdict. */
const berth_v1_Verdict *ask_fit(Session *session, berth_v1_FitQuery *question);

/* Asks `question` about a preview's model. NULL with `invocation->error` if there is no verdict. */
const berth_v1_Verdict *preview_fit(Invocation *invocation, berth_v1_FitQuery *question,
                                    berth_v1_Model *model, Room room);

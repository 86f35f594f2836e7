/* Tries an invitation on the grid, before it is stored. */
#pragma once

#include "trust/trust.h"

typedef enum {
    KNOCK_WELCOME,
    KNOCK_NOBODY_HOME, /* A machine answers at one of the addresses, but no node listens there. */
    KNOCK_UNREACHABLE,
    KNOCK_REFUSED,
    KNOCK_OTHER_VERSION,
} KnockOutcome;

/* Blocks for a few seconds at most. `detail` is the node's name, or else says what went wrong.
 * `latest_roster` gets the signed roster that the node sends, unchecked. */
KnockOutcome knock(const berth_v1_Identity *identity, const berth_v1_Roster *roster,
                   berth_buffer *latest_roster, berth_error *detail);

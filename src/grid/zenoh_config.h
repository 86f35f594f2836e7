/* Zenoh's settings. Its defaults listen everywhere, in the clear, and connect to whoever answers.
 */
#pragma once

#include "grid/session.h"

extern const char ZENOH_SCOUT_CONFIG[];

/* It holds the member's private key. */
void zenoh_config_for_session(const SessionPlan *plan, const char *session_id, berth_buffer *out);

/* A hint, so that other grids on the LAN are left alone. Only TLS proves who is there. */
bool zenoh_id_is_of(const char *zenoh_id, const char *member_id);

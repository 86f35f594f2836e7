/* Zenoh sets SO_LINGER on each link, and closes links on the few threads that read all the others.
 * Closing one to a node that is cut off blocks such a thread for 10 s, so a node that loses two
 * links stops hearing everybody. Zenoh has no setting for this, and does not show its sockets. */
#pragma once

/* Finds them among the process's descriptors, and turns the option off. A link is given up only
 * after a timeout, so calling this a few times in each is enough. From any thread. */
void linger_forbid(void);

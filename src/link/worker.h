/* How a node starts `berth-worker SOURCE LOG_LEVEL`. */
#pragma once

#define WORKER_PROGRAM "lib/berth/berth-worker"

/* The descriptor of the socket that carries the frames. */
enum { WORKER_SOCKET = 3 };

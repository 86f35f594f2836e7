/* The engine's end of a link: turns frames into the plugin's operations, and the results into
 * frames. It is the same in a worker and in the node's own process. */
#pragma once

#include "link/frame.h"
#include "plugin/plugin.h"

#include <uv.h>

typedef struct Host Host;

/* The plugin must have passed its check. `output` is called from any thread, and may be called
 * from within host_receive(). All other calls belong to the loop's thread. */
Host *host_open(uv_loop_t *loop, Plugin *plugin, FrameHandler output, void *owner);

void host_receive(Host *host, const Frame *frame);

/* Cancels every stream and unloads every model, then calls `on_closed(owner)`. */
void host_close(Host *host, void (*on_closed)(void *owner));

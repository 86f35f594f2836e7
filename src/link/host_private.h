/* Shared by host.c (models) and host_stream.c (streams). Everything here belongs to the loop's
 * thread. */
#pragma once

#include "base/deferred.h"
#include "base/list.h"
#include "base/mailbox.h"
#include "link/host.h"

typedef struct {
    uint64_t id;
    berth_engine_model *handle;
    size_t streams;
    bool leaving;       /* It is unloaded once its last stream is closed. */
    uint64_t unload_id; /* The call that waits for that, if any. */
} HostedModel;

struct Host {
    uv_loop_t *loop;
    Plugin *plugin;
    const berth_engine *engine;
    FrameHandler output;
    void *owner;
    Mailbox *mailbox;
    Deferred *tidy;
    List models;  /* By id. */
    List streams; /* By id. */
    size_t jobs;  /* Blocking operations under way. */
    void (*on_closed)(void *owner);
};

void host_open_stream(Host *host, const Frame *frame);
/* INPUT, CREDIT and CANCEL. */
void host_steer_stream(Host *host, const Frame *frame);
void host_cancel_streams(Host *host, const HostedModel *model);

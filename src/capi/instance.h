/* A Core on a thread of its own. The public functions hand their work to that thread. */
#pragma once

#include "base/mailbox.h"
#include "dispatch/core.h"

#include <berth/berth.h>

struct berth {
    uv_loop_t loop;
    uv_thread_t thread;
    Mailbox *mailbox;
    Core *core;
};

/* Runs `work` on Berth's thread, and waits for it. */
void instance_run(berth *self, MailHandler work, void *argument);

/* Fails on Berth's own thread, where waiting would never end. */
bool instance_can_wait(const berth *self, berth_error *error);

/* Types go by their short names. */
void *message_decode(const char *type, berth_encoding encoding, berth_bytes bytes, upb_Arena *arena,
                     berth_error *error);
berth_buffer message_encode(const char *type, berth_encoding encoding, const void *message);

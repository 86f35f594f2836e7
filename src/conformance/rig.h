/* A link that can be used step by step: each call runs the loop until its result is there. */
#pragma once

#include "base/list.h"
#include "link/link.h"

typedef struct {
    uv_loop_t loop;
    uv_timer_t alarm;
    upb_Arena *arena;
    Link *link; /* NULL once it has ended. */
    berth_error why_ended;
    const char *breach;
    bool is_stuck; /* Something took far too long. */
} Rig;

/* What one stream has had so far. */
typedef struct {
    uint64_t id;
    size_t events;
    bool has_ended;
    berth_error error; /* Its code is 0 after `done`. */
} Probe;

/* `plugin` is NULL for a worker. The rig must not move. */
void rig_open(Rig *rig, const char *source, Plugin *plugin);
void rig_close(Rig *rig);

/* Never NULL: a link that ends or hangs gives an error. `id` may be NULL. */
const berth_v1_Reply *rig_call(Rig *rig, berth_v1_FrameType type, uint64_t model,
                               berth_bytes argument, uint64_t *id);

/* The probe lasts as long as the rig. A stream that is held has almost no credit. */
Probe *rig_start(Rig *rig, uint64_t model, berth_bytes request, bool held);
void rig_release(Rig *rig, const Probe *probe);
void rig_cancel(Rig *rig, const Probe *probe);
/* False if it does not end in good time. */
bool rig_await(Rig *rig, const Probe *probe);
void rig_idle(Rig *rig, uint64_t milliseconds);

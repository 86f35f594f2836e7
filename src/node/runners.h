/* The node's links to its engines, and who shares which. */
#pragma once

#include "base/deferred.h"
#include "link/link.h"
#include "plugin/registry.h"

typedef struct Runners Runners;

typedef struct {
    Link *link; /* NULL once it has ended. */
    size_t users;

    Runners *pool;
    berth_buffer source;
    berth_buffer shared_as;
    bool has_loaded;
    uint64_t spare_since;
} Runner;

struct Runners {
    /* The owner sets these. */
    uv_loop_t *loop;
    Deferred *changed; /* Asked whenever a link ends. */

    List all;
    Deferred *sweep;
};

void runners_open(Runners *runners);
/* Closes every link. They are gone once `all` is empty. */
void runners_stop(Runners *runners);
void runners_free(Runners *runners);
void runners_kill_hung(Runners *runners, double seconds);

/* A runner with no model, where a bad file can harm nobody. */
Runner *runners_take_empty(Runners *runners, const Engine *engine);
/* A runner to load into: its own or, given `shared_as`, the one shared under that name. */
Runner *runners_take_for_model(Runners *runners, const Engine *engine, upb_StringView shared_as);

/* A worker that never loaded a model stays for a moment, since a load often follows a plan. */
void runner_release(Runner *runner);

bool runner_is_alive(const Runner *runner);

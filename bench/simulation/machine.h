/* One simulated node: an engine that batches and caches, and what the node announces of it. */
#pragma once

#include "grid/directory.h"
#include "node/gauge.h"

enum { FASTEST = 4, TOKEN_BYTES = 4, PARALLEL = 8 };

#define SIMULATED_MODEL "model"
#define SIMULATED_DIGEST "sha256:simulated"

/* One request. Its sender fills in the first part. */
typedef struct {
    void *owner;
    upb_Arena *arena; /* The label's. */
    upb_StringView label;
    uint64_t conversation;
    uint32_t prompt_tokens;
    uint32_t answer_tokens;
    Reservation reservation;
    double sent_at;

    uint32_t cached_tokens;
    uint32_t unread;
    uint32_t answered;
    double first_token_at;
    Stopwatch watch;
} Turn;

typedef struct {
    uint64_t id;
    unsigned speed;
    List turns; /* The first PARALLEL of them run. */
    size_t running;
    size_t answering; /* So many of them get a token when the step ends. */
    double step_end;  /* 0 while it is idle. */
    List cache;       /* Finished Turns, the latest last. */
    Gauge gauge;

    Directory own;
    bool has_changed;
    double announced_at;
} Machine;

void machine_open(Machine *machine, uint64_t id, unsigned speed, uint64_t cache_tokens);
void machine_close(Machine *machine);

/* It takes the turn over, and frees it some time after `on_done`. */
void machine_submit(Machine *machine, Turn *turn, double now);
void machine_run(Machine *machine, double until, void (*on_done)(Turn *turn, double now));

/* In the arena. */
berth_v1_Announcement *machine_announce(Machine *machine, double now, upb_Arena *arena);

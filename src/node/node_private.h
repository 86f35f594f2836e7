/* The node's parts: resident.c moves one model through its states, upkeep.c tends it while it is
 * loaded, ticket.c moves one request, and node.c drives them all.
 *
 * Callbacks from links and the planner only record what happened and ask for a step. Residents are
 * freed, and tickets admitted, only in that step, so nothing is re-entered. */
#pragma once

#include "node/gauge.h"
#include "node/ledger.h"
#include "node/lifecycle.h"
#include "node/lockers.h"
#include "node/node.h"
#include "node/transcript.h"

/* A model that is loaded, or on its way in or out. */
typedef struct {
    Node *node;
    upb_Arena *arena;
    FitQuestion question;
    upb_StringView key; /* Equal for requests that one load can serve. */
    Tenant tenant;
    bool preloading; /* It is wanted even with no request. */
    bool gone;       /* The next step frees it. */
    const char *reason_to_go;
    unsigned replans;

    bool is_planning;
    berth_v1_Verdict *verdict; /* These three: from the gate's pass on. */
    berth_v1_Placement *placement;
    Footprint footprint;

    Runner *runner;
    Locker *locker;
    uint64_t handle;
    size_t calls; /* On the link, with this resident as their owner. */
    uint32_t context;
    uint32_t parallel;
    bool may_have_grown;
    uint32_t most_threads; /* As the engine was last told. */
    Gauge *gauge;
    double load_start;
    berth_buffer labels; /* Of the prompts that the engine has cached, end to end. */
    bool owes_report;

    List waiting; /* Tickets, in order of arrival. */
    List running; /* Tickets with a lease: the engine has them. */
    uint64_t turn;
} Resident;

struct Ticket {
    Resident *resident;
    upb_Arena *arena;
    upb_StringView kind;
    upb_StringView scope;
    upb_StringView label;
    uint64_t prompt_bytes;
    uint64_t uncached_bytes;
    Stopwatch watch;
    berth_buffer request; /* Kept, like the transcript, while it may yet need more context. */
    Transcript transcript;
    List early_inputs; /* upb_StringViews, sent before the engine had the request. */
    size_t early_bytes;
    EventHandler on_event;
    void *owner;
    uint64_t stream; /* 0 while it waits. */
    bool paused;
    bool cancelled;
    bool placed;
    uint64_t turn;
    bool is_ousted;      /* From a full queue, by a key that had less of it. */
    const char *outgrew; /* The engine's words, if it is here for a larger context. */
    bool makes_do;       /* No larger context fits, so its answer ends where this one does. */
};

struct Node {
    uv_loop_t *loop;
    Bus *bus;
    Subscriber *readings;
    Deferred *step;
    Ledger ledger;
    Runners runners;
    Planner planner;
    Lockers lockers;
    List residents;
    List unload_orders;
    List gauges; /* They outlast a load. */
    void (*on_change)(void *owner);
    void *watcher;
    berth_buffer name;
    size_t max_loaded;
    size_t max_waiting;
    double hang_seconds;
    bool stopping;
    uint64_t saves_until; /* While it stops. */
};

/* A resident that new requests for this model may join, with at least that context; or NULL. */
Resident *resident_find(Node *node, const FitQuestion *question);
Resident *resident_find_or_add(Node *node, const FitQuestion *question);
/* Takes the settings that can change without a new load. */
void resident_adjust(Resident *resident, const berth_v1_ModelSettings *settings);
upb_StringView resident_name(const Resident *resident);
void resident_plan(Resident *resident);
void resident_load(Resident *resident);
void resident_unload(Resident *resident);
void resident_retire(Resident *resident, const char *reason);
/* A call to its engine. The handler is resident_on_reply(), or starts by calling it. */
void resident_call(Resident *resident, berth_v1_FrameType type, berth_bytes argument,
                   ReplyHandler on_reply);
void resident_on_reply(void *owner, const berth_v1_Reply *reply);
/* Reacts to a link that ended, and to being wanted no more. */
void resident_settle(Resident *resident);
/* Passes on memory pressure, and learns how far an elastic cache has grown. */
void resident_attend(Resident *resident);
/* Asks what the engine has cached, if a stream has changed that. */
void resident_inquire(Resident *resident);
berth_v1_Pressure resident_pressure(const Resident *resident);
berth_v1_ResidentModel *resident_describe(const Resident *resident, upb_Arena *arena);
void resident_free(Resident *resident);

/* Tells waiting tickets where they will run, ends those that were cancelled, admits the next. */
void tickets_serve(Resident *resident);
void tickets_refuse(Resident *resident, const berth_error *why);

uint64_t fair_turn(const Resident *resident, upb_StringView scope);
/* Of those that wait, of which there must be one. */
Ticket *fair_pick(Resident *resident);
/* Who gives up a place in a full queue for a request of this scope; or NULL. */
Ticket *fair_victim(const Resident *resident, upb_StringView scope);

void node_share_cores(Node *node);

double node_seconds(void);
Gauge *node_gauge(Node *node, upb_StringView model);
void node_free_gauges(Node *node);
void node_note_change(const Node *node);

/* One machine's models: takes each through the gate, loads it on demand, queues its requests, and
 * unloads it when it is idle or its memory is needed.
 *
 * A node belongs to its loop's thread. No handler runs from within the call that causes it. */
#pragma once

#include "bus/bus.h"
#include "node/planner.h"

typedef struct Node Node;
typedef struct Ticket Ticket;

Node *node_open(uv_loop_t *loop, Bus *bus);
/* Takes the node's name and limits. Call it before the first request, and on every change. */
void node_configure(Node *node, const berth_v1_Settings *settings);

/* Ends every request with `shutting_down`. Run the loop until node_is_stopped(), then close. */
void node_stop(Node *node);
bool node_is_stopped(const Node *node);
void node_close(Node *node);

/* Fails with `overloaded`. Otherwise the request's events follow, by the stream contract but not
 * numbered, and the ticket is good until the last of them. */
Ticket *node_submit(Node *node, const FitQuestion *model, const berth_v1_Request *request,
                    EventHandler on_event, void *owner, berth_error *error);
void ticket_send(Ticket *ticket, berth_bytes input);
/* Bytes of input that wait for the request to start. */
size_t ticket_backlog(const Ticket *ticket);
void ticket_pause(Ticket *ticket, bool paused);
void ticket_cancel(Ticket *ticket);

/* Loads a model with no request for it. A failure is logged. */
void node_preload(Node *node, const FitQuestion *model);

bool node_has_model(const Node *node, upb_StringView name);

/* Unloads a model, or all for an empty name, once their work is done. */
void node_unload(Node *node, upb_StringView name, void (*on_done)(void *owner), void *owner);

/* The gate's verdict, with nothing loaded. The handler runs once, even if the node stops. */
void node_fit(Node *node, const FitQuestion *question, FitHandler handler, void *owner);

/* Where a request would run if the model is already planned or loaded; else NULL. */
const berth_v1_Placement *node_find_placement(Node *node, const FitQuestion *model);
berth_v1_Placement *node_placement_for(const Node *node, const berth_v1_Verdict *verdict,
                                       upb_Arena *arena);

const berth_v1_HardwareProfile *node_hardware(const Node *node);
/* What other programs leave for Berth. */
Amounts node_capacity(const Node *node);
berth_v1_NodeStatus *node_status(const Node *node, upb_Arena *arena);

/* Adds each model's Workload, and appends the labels of the prompts that are cached or will be. */
void node_describe_work(const Node *node, berth_v1_Announcement *state, berth_buffer *labels,
                        upb_Arena *arena);
/* `on_change` runs whenever that may have changed, and must only take note. It may be NULL. */
void node_watch(Node *node, void (*on_change)(void *owner), void *owner);

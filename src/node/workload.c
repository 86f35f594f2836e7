/* What the node tells its grid about each model's work. */
#include "node/node_private.h"

#include <stdlib.h>
#include <sys/param.h>

typedef struct {
    Gauge gauge;
    berth_buffer model;
} NamedGauge;

double node_seconds(void)
{
    return (double)uv_hrtime() / 1e9;
}

Gauge *node_gauge(Node *node, upb_StringView model)
{
    for (size_t i = 0; i < node->gauges.count; i++) {
        NamedGauge *named = node->gauges.items[i];
        if (berth_text_is(model, named->model.data)) {
            return &named->gauge;
        }
    }
    NamedGauge *named = BERTH_NEW(NamedGauge);
    berth_buffer_add(&named->model, model.data, model.size);
    list_add(&node->gauges, named);
    return &named->gauge;
}

void node_free_gauges(Node *node)
{
    for (size_t i = 0; i < node->gauges.count; i++) {
        berth_buffer_free(&((NamedGauge *)node->gauges.items[i])->model);
        free(node->gauges.items[i]);
    }
    list_free(&node->gauges);
}

void node_watch(Node *node, void (*on_change)(void *owner), void *owner)
{
    node->on_change = on_change;
    node->watcher = owner;
}

void node_note_change(const Node *node)
{
    if (node->on_change) {
        node->on_change(node->watcher);
    }
}

/* A prompt that waits will be cached by the time that a later request for it has its turn. */
static uint64_t add_tickets(const List *tickets, berth_buffer *labels)
{
    uint64_t backlog = 0;
    for (size_t i = 0; i < tickets->count; i++) {
        const Ticket *ticket = tickets->items[i];
        berth_buffer_add(labels, ticket->label.data, ticket->label.size);
        backlog += !ticket->stream || ticket->watch.is_prefilling ? ticket->uncached_bytes : 0;
    }
    return backlog;
}

#define ADD(field, amount) \
    berth_v1_Workload_set_##field(out, berth_v1_Workload_##field(out) + (amount))

static void add_resident(const Resident *resident, berth_v1_Workload *out, berth_buffer *labels)
{
    ADD(running, (uint32_t)resident->running.count);
    ADD(waiting, (uint32_t)resident->waiting.count);
    ADD(backlog_bytes,
        add_tickets(&resident->running, labels) + add_tickets(&resident->waiting, labels));
    for (size_t i = 0; i < resident->running.count; i++) {
        uint32_t tokens = ((const Ticket *)resident->running.items[i])->watch.tokens;
        berth_v1_Workload_set_furthest_tokens(out,
                                              MAX(berth_v1_Workload_furthest_tokens(out), tokens));
    }
    if (!resident->tenant.retiring) {
        berth_v1_Workload_set_state(out, resident->tenant.state);
        berth_v1_Workload_set_parallel(out, resident->parallel);
        berth_v1_Workload_set_pressure(out, resident_pressure(resident));
        berth_buffer_add(labels, resident->labels.data, resident->labels.size);
    }
}

void node_describe_work(const Node *node, berth_v1_Announcement *state, berth_buffer *labels,
                        upb_Arena *arena)
{
    double now = node_seconds();
    for (size_t i = 0; i < node->gauges.count; i++) {
        const NamedGauge *named = node->gauges.items[i];
        berth_v1_Workload *out = berth_v1_Announcement_add_workloads(state, arena);
        berth_v1_Workload_set_model(out, berth_text(named->model.data));
        gauge_read(&named->gauge, now, out, arena);
        for (size_t j = 0; j < node->residents.count; j++) {
            const Resident *resident = node->residents.items[j];
            if (resident->gauge == &named->gauge) {
                add_resident(resident, out, labels);
            }
        }
        uint64_t backlog = berth_v1_Workload_backlog_bytes(out);
        berth_v1_Workload_set_backlog_bytes(
            out, backlog - MIN(backlog, gauge_progress_bytes(&named->gauge, now)));
    }
}

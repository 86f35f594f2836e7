#include "machine.h"

#include "grid/announcer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

/* At speed 1. */
static const double STEP_SECONDS = 20e-3;
static const double STREAM_SECONDS = 3e-3;
static const double PREFILL_SECONDS = 0.6e-3;
enum { CHUNK_TOKENS = 512 };

void machine_open(Machine *machine, uint64_t id, unsigned speed, uint64_t cache_tokens)
{
    *machine = (Machine){.id = id, .speed = speed, .gauge.reusable_tokens = cache_tokens};
}

static void forget(Machine *machine, size_t index)
{
    Turn *turn = list_take(&machine->cache, index);
    upb_Arena_Free(turn->arena);
    free(turn);
}

void machine_close(Machine *machine)
{
    while (machine->cache.count) {
        forget(machine, 0);
    }
    list_free(&machine->cache);
    list_free(&machine->turns);
    directory_free(&machine->own);
}

static uint32_t size_of(const Turn *turn)
{
    return turn->prompt_tokens + turn->answer_tokens;
}

static void admit(Machine *machine, double now)
{
    while (machine->running < MIN(machine->turns.count, PARALLEL)) {
        Turn *turn = machine->turns.items[machine->running++];
        for (size_t i = machine->cache.count; i-- > 0;) {
            const Turn *before = machine->cache.items[i];
            if (before->conversation == turn->conversation) {
                turn->cached_tokens = size_of(before);
                forget(machine, i);
            }
        }
        turn->unread = turn->prompt_tokens - turn->cached_tokens;
        gauge_start(&machine->gauge, &turn->watch, turn->label,
                    (uint64_t)turn->prompt_tokens * TOKEN_BYTES, now);
    }
}

static void begin_step(Machine *machine, double now)
{
    uint32_t read = 0;
    machine->answering = 0;
    for (size_t i = 0; i < machine->running; i++) {
        Turn *turn = machine->turns.items[i];
        uint32_t part = MIN(turn->unread, CHUNK_TOKENS - read);
        turn->unread -= part;
        read += part;
        machine->answering += !turn->unread;
    }
    double seconds =
        STEP_SECONDS + (STREAM_SECONDS * (double)machine->answering) + (PREFILL_SECONDS * read);
    machine->step_end = machine->running ? now + (seconds / machine->speed) : 0;
}

void machine_submit(Machine *machine, Turn *turn, double now)
{
    list_add(&machine->turns, turn);
    machine->has_changed = true;
    admit(machine, now);
    if (machine->step_end == 0) {
        begin_step(machine, now);
    }
}

static void finish(Machine *machine, Turn *turn, double now)
{
    berth_v1_Usage *usage = berth_v1_Usage_new(turn->arena);
    berth_v1_Usage_set_prompt_tokens(usage, turn->prompt_tokens);
    berth_v1_Usage_set_cached_tokens(usage, turn->cached_tokens);
    berth_v1_Usage_set_completion_tokens(usage, turn->answer_tokens);
    gauge_stop(&machine->gauge, &turn->watch, usage, (uint64_t)turn->prompt_tokens * TOKEN_BYTES,
               now);
    list_remove(&machine->turns, turn);
    machine->running--;
    machine->has_changed = true;
    list_add(&machine->cache, turn);
    uint64_t kept = 0;
    for (size_t i = machine->cache.count; i-- > 0;) {
        kept += size_of(machine->cache.items[i]);
        if (kept > machine->gauge.reusable_tokens) {
            forget(machine, i);
        }
    }
}

void machine_run(Machine *machine, double until, void (*on_done)(Turn *turn, double now))
{
    while (machine->step_end > 0 && machine->step_end <= until) {
        double now = machine->step_end;
        for (size_t i = machine->answering; i-- > 0;) {
            Turn *turn = machine->turns.items[i];
            gauge_note_token(&machine->gauge, &turn->watch, machine->running, now);
            if (++turn->answered == 1) {
                turn->first_token_at = now;
                machine->has_changed = true;
            }
            if (turn->answered == turn->answer_tokens) {
                on_done(turn, now);
                finish(machine, turn, now);
            }
        }
        admit(machine, now);
        begin_step(machine, now);
    }
}

static void add_inventory(berth_v1_Announcement *state, upb_Arena *arena)
{
    berth_v1_Offer *offer =
        berth_v1_Inventory_add_offers(berth_v1_Announcement_mutable_inventory(state, arena), arena);
    berth_v1_Model *model = berth_v1_Offer_mutable_model(offer, arena);
    berth_v1_Model_set_name(model, berth_text(SIMULATED_MODEL));
    berth_v1_Model_set_digest(model, berth_text(SIMULATED_DIGEST));
}

/* As the llama.cpp engine's is, for its size. */
static void add_capability(const Machine *machine, berth_v1_Announcement *state, upb_Arena *arena)
{
    static const char *const FEATURES[] = {"choices", "logprobs", "resume"};
    berth_v1_Capability *capability = berth_v1_Announcement_add_capabilities(state, arena);
    berth_v1_Capability_set_kind(capability, berth_text("generate"));
    berth_v1_Capability_set_engine(capability, berth_text("llamacpp"));
    berth_v1_Capability_set_free_gpu_bytes(capability, 8ULL << 30);
    berth_v1_Capability_set_leases(capability, (uint32_t)machine->turns.count);
    for (size_t i = 0; i < COUNT_OF(FEATURES); i++) {
        berth_v1_Capability_add_features(capability, berth_text(FEATURES[i]), arena);
    }
}

static void add_workload(const Machine *machine, berth_v1_Announcement *state, double now,
                         upb_Arena *arena)
{
    uint64_t backlog = 0;
    uint32_t furthest = 0;
    for (size_t i = 0; i < machine->turns.count; i++) {
        const Turn *turn = machine->turns.items[i];
        furthest = MAX(furthest, (uint32_t)turn->answered);
        backlog += turn->answered ? 0 : turn->reservation.uncached_bytes;
    }
    berth_v1_Workload *out = berth_v1_Announcement_add_workloads(state, arena);
    berth_v1_Workload_set_model(out, berth_text(SIMULATED_MODEL));
    berth_v1_Workload_set_state(out, berth_v1_MODEL_STATE_READY);
    berth_v1_Workload_set_parallel(out, PARALLEL);
    berth_v1_Workload_set_running(out, (uint32_t)machine->running);
    berth_v1_Workload_set_waiting(out, (uint32_t)(machine->turns.count - machine->running));
    berth_v1_Workload_set_furthest_tokens(out, furthest);
    berth_v1_Workload_set_backlog_bytes(
        out, backlog - MIN(backlog, gauge_progress_bytes(&machine->gauge, now)));
    gauge_read(&machine->gauge, now, out, arena);
}

static void add_labels(berth_buffer *labels, const List *turns)
{
    for (size_t i = 0; i < turns->count; i++) {
        const Turn *turn = turns->items[i];
        berth_buffer_add(labels, turn->label.data, turn->label.size);
    }
}

berth_v1_Announcement *machine_announce(Machine *machine, double now, upb_Arena *arena)
{
    berth_v1_Announcement *state = berth_v1_Announcement_new(arena);
    berth_v1_Announcement_set_node(state, berth_text_format(arena, "node-%" PRIu64, machine->id));
    if (!machine->own.listings.count) {
        add_inventory(state, arena);
    }
    add_capability(machine, state, arena);
    add_workload(machine, state, now, arena);
    berth_buffer labels = {0};
    add_labels(&labels, &machine->cache);
    add_labels(&labels, &machine->turns);
    MarkSet marks = marks_from_labels(berth_buffer_bytes(&labels));
    announcer_record(&machine->own, machine->id, state, marks, (uint64_t)(now * 1000), arena);
    marks_free(&marks);
    berth_buffer_free(&labels);
    machine->has_changed = false;
    machine->announced_at = now;
    return state;
}

#include "cli/preview_fit.h"

#include <sys/param.h>

const berth_v1_Verdict *ask_fit(Session *session, berth_v1_FitQuery *question)
{
    berth_v1_Query *query = berth_v1_Query_new(session->invocation->arena);
    berth_v1_Query_set_fit(query, question);
    const berth_v1_Answer *answer = session_ask(session, query);
    return answer ? berth_v1_Answer_fit(answer) : NULL;
}

static bool lacks_only_memory(const berth_v1_Verdict *verdict)
{
    size_t count = 0;
    const berth_v1_Reason *const *reasons = berth_v1_Verdict_reasons(verdict, &count);
    for (size_t i = 0; i < count; i++) {
        if (!berth_v1_Reason_has_bytes_short(reasons[i])) {
            return false;
        }
    }
    return count > 0;
}

/* NULL if no daemon answers. */
static const berth_v1_NodeStatus *ask_daemon(upb_Arena *arena)
{
    berth_v1_Query *query = berth_v1_Query_new(arena);
    berth_v1_Query_mutable_node(query, arena);
    Daemon daemon;
    berth_error ignored;
    const berth_v1_Answer *answer =
        daemon_find(&daemon, arena) ? daemon_ask(&daemon, query, arena, &ignored) : NULL;
    return answer ? berth_v1_Answer_node(answer) : NULL;
}

/* Counts what the daemon has reserved in this pool as free or, with no daemon, all of it. */
static void free_up(berth_v1_Memory *memory, upb_StringView pool, const berth_v1_NodeStatus *daemon)
{
    uint64_t total = berth_v1_Memory_total_bytes(memory);
    uint64_t room = daemon ? berth_v1_Memory_free_bytes(memory) : total;
    size_t count = 0;
    const berth_v1_MemoryPool *const *pools =
        daemon ? berth_v1_NodeStatus_pools(daemon, &count) : NULL;
    for (size_t i = 0; i < count; i++) {
        if (upb_StringView_IsEqual(berth_v1_MemoryPool_name(pools[i]), pool)) {
            room += berth_v1_MemoryPool_reserved_bytes(pools[i]);
        }
    }
    berth_v1_Memory_set_free_bytes(memory, MIN(room, total));
}

static berth_v1_HardwareProfile *with_more_room(Session *session, const berth_v1_Verdict *shortage,
                                                const berth_v1_NodeStatus *daemon)
{
    upb_Arena *arena = session->invocation->arena;
    berth_v1_Query *query = berth_v1_Query_new(arena);
    berth_v1_Query_mutable_hardware(query, arena);
    const berth_v1_Answer *answer = session_ask(session, query);
    if (!answer) {
        return NULL;
    }
    berth_v1_HardwareProfile *hardware =
        BERTH_CLONE(HardwareProfile, berth_v1_Answer_hardware(answer), arena);
    /* The gate takes any described card to be in reach, and these may not be. */
    if (berth_text_is(berth_v1_Evidence_device(berth_v1_Verdict_evidence(shortage)), "cpu")) {
        berth_v1_HardwareProfile_clear_gpus(hardware);
    }
    free_up(berth_v1_HardwareProfile_mutable_memory(hardware, arena), berth_text("system"), daemon);
    size_t count = 0;
    berth_v1_Gpu **gpus = berth_v1_HardwareProfile_mutable_gpus(hardware, &count);
    for (size_t i = 0; i < count; i++) {
        free_up(berth_v1_Gpu_mutable_memory(gpus[i], arena), berth_v1_Gpu_id(gpus[i]), daemon);
    }
    return hardware;
}

/* Only the real devices can say whether they run the model at all, so they are asked first. If
 * nothing but memory is short, the gate is asked again about a machine that has more of it free. */
static const berth_v1_Verdict *judge(Session *session, berth_v1_FitQuery *question, Room room)
{
    const berth_v1_Verdict *verdict = ask_fit(session, question);
    size_t cards = 0;
    berth_v1_FitQuery_vram_bytes(question, &cards);
    if (!verdict || cards || !lacks_only_memory(verdict)) {
        return verdict;
    }
    const berth_v1_NodeStatus *daemon =
        room == ROOM_NOW ? ask_daemon(session->invocation->arena) : NULL;
    if (room == ROOM_NOW && !daemon) {
        return verdict;
    }
    berth_v1_HardwareProfile *hardware = with_more_room(session, verdict, daemon);
    if (!hardware) {
        return NULL;
    }
    berth_v1_FitQuery_set_hardware(question, hardware);
    return ask_fit(session, question);
}

const berth_v1_Verdict *preview_fit(Invocation *invocation, berth_v1_FitQuery *question,
                                    berth_v1_Model *model, Room room)
{
    /* A daemon takes no paths, and any setting keeps a session from using it. */
    berth_v1_Settings_set_workers(invocation->settings, true);
    Session session;
    if (!session_open(&session, invocation, NULL)) {
        return NULL;
    }
    berth_v1_FitQuery_set_files(question, model);
    const berth_v1_Verdict *verdict = judge(&session, question, room);
    session_close(&session);
    return verdict;
}

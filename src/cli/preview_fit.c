#include "cli/preview_fit.h"

#include "hardware/hardware.h"

const berth_v1_Verdict *ask_fit(Session *session, berth_v1_FitQuery *question)
{
    berth_v1_Query *query = berth_v1_Query_new(session->invocation->arena);
    berth_v1_Query_set_fit(query, question);
    const berth_v1_Answer *answer = session_ask(session, query);
    return answer ? berth_v1_Answer_fit(answer) : NULL;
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

/* What a daemon could use in this pool once its models were unloaded; with none, all of it. */
static void free_up(berth_v1_Memory *memory, upb_StringView pool, const berth_v1_NodeStatus *daemon)
{
    uint64_t room = berth_v1_Memory_total_bytes(memory);
    size_t count = 0;
    const berth_v1_MemoryPool *const *pools =
        daemon ? berth_v1_NodeStatus_pools(daemon, &count) : NULL;
    for (size_t i = 0; i < count; i++) {
        if (upb_StringView_IsEqual(berth_v1_MemoryPool_name(pools[i]), pool)) {
            room = berth_v1_MemoryPool_capacity_bytes(pools[i]);
        }
    }
    berth_v1_Memory_set_free_bytes(memory, room);
}

static berth_v1_HardwareProfile *with_more_room(const berth_v1_NodeStatus *daemon, upb_Arena *arena)
{
    berth_v1_HardwareProfile *hardware = hardware_profile(false, arena);
    free_up(berth_v1_HardwareProfile_mutable_memory(hardware, arena), berth_text("system"), daemon);
    size_t count = 0;
    berth_v1_Gpu **gpus = berth_v1_HardwareProfile_mutable_gpus(hardware, &count);
    for (size_t i = 0; i < count; i++) {
        free_up(berth_v1_Gpu_mutable_memory(gpus[i], arena), berth_v1_Gpu_id(gpus[i]), daemon);
    }
    return hardware;
}

const berth_v1_Verdict *preview_fit(Invocation *invocation, berth_v1_FitQuery *question,
                                    berth_v1_Model *model, Room room)
{
    /* A daemon takes no paths, and any setting keeps a session from using it. */
    berth_v1_Settings_set_workers(invocation->settings, true);
    berth_v1_Settings_set_grid(invocation->settings, false);
    Session session;
    if (!session_open(&session, invocation, NULL)) {
        return NULL;
    }
    berth_v1_FitQuery_set_files(question, model);
    const berth_v1_NodeStatus *daemon = room == ROOM_NOW ? ask_daemon(invocation->arena) : NULL;
    if (daemon || room != ROOM_NOW) {
        berth_v1_FitQuery_set_hardware(question, with_more_room(daemon, invocation->arena));
    }
    const berth_v1_Verdict *verdict = ask_fit(&session, question);
    session_close(&session);
    return verdict;
}

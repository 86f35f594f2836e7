/* Divides the cores among the models that are busy on them. An engine's threads wait for each other
 * by spinning, so two models that each take every core are far slower than one after the other. */
#include "node/node_private.h"

#include <sys/param.h>

static bool is_busy_on_cpu(const Resident *resident)
{
    return resident->tenant.state == STATE(READY) && resident->running.count &&
           runner_is_alive(resident->runner) && placement_uses_cpu(resident->placement);
}

static void limit(Resident *resident, uint32_t threads)
{
    upb_Arena *arena = upb_Arena_New();
    berth_v1_LoadOptions *options = berth_v1_LoadOptions_new(arena);
    berth_v1_LoadOptions_set_threads(options, threads);
    resident_call(resident, FRAME(LIMIT_THREADS), BERTH_ENCODE(LoadOptions, options, arena),
                  resident_on_reply);
    resident->most_threads = threads;
    upb_Arena_Free(arena);
}

void node_share_cores(Node *node)
{
    uint32_t busy = 0;
    for (size_t i = 0; i < node->residents.count; i++) {
        busy += is_busy_on_cpu(node->residents.items[i]);
    }
    uint32_t cores = berth_v1_Cpu_cores(berth_v1_HardwareProfile_cpu(node_hardware(node)));
    for (size_t i = 0, place = 0; i < node->residents.count; i++) {
        Resident *resident = node->residents.items[i];
        if (is_busy_on_cpu(resident)) {
            uint32_t share = (cores + (uint32_t)place++) / busy;
            uint32_t threads = busy > 1 ? MAX(share, 1) : 0;
            if (threads != resident->most_threads) {
                limit(resident, threads);
            }
        }
    }
}

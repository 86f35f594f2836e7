#include "fit/amounts.h"

#include <sys/param.h>

Amounts amounts_plus(Amounts a, const Amounts *b)
{
    for (size_t pool = 0; pool < POOLS; pool++) {
        a.bytes[pool] += b->bytes[pool];
    }
    return a;
}

Amounts amounts_minus(Amounts a, const Amounts *b)
{
    for (size_t pool = 0; pool < POOLS; pool++) {
        a.bytes[pool] -= MIN(a.bytes[pool], b->bytes[pool]);
    }
    return a;
}

int64_t amounts_slack(const Amounts *budget, const Amounts *demand)
{
    int64_t least = INT64_MAX;
    for (size_t pool = 0; pool < POOLS; pool++) {
        if (demand->bytes[pool]) {
            least = MIN(least, (int64_t)(budget->bytes[pool] - demand->bytes[pool]));
        }
    }
    return least;
}

static Amounts read_pools(const berth_v1_HardwareProfile *hardware,
                          uint64_t (*field)(const berth_v1_Memory *))
{
    Amounts amounts = {0};
    const berth_v1_Memory *memory = berth_v1_HardwareProfile_memory(hardware);
    amounts.bytes[SYSTEM_POOL] = memory ? field(memory) : 0;
    size_t count = 0;
    const berth_v1_Gpu *const *gpus = berth_v1_HardwareProfile_gpus(hardware, &count);
    for (size_t i = 0; i < MIN(count, MOST_GPUS); i++) {
        memory = berth_v1_Gpu_memory(gpus[i]);
        amounts.bytes[FIRST_GPU_POOL + i] = memory ? field(memory) : 0;
    }
    return amounts;
}

Amounts amounts_total(const berth_v1_HardwareProfile *hardware)
{
    return read_pools(hardware, berth_v1_Memory_total_bytes);
}

Amounts amounts_free(const berth_v1_HardwareProfile *hardware)
{
    return read_pools(hardware, berth_v1_Memory_free_bytes);
}

uint64_t headroom_for(uint64_t total)
{
    /* A small second model on CUDA takes about 1.5 GiB, which only a small card cannot spare. */
    return MIN(total / 4, MAX(2 * GIB, MIN(total / 8, 4 * GIB)));
}

#include "hardware/cgroup.h"
#include "hardware/host.h"

#include <uv.h>

static uint64_t available_without_proc(void)
{
#ifdef __APPLE__
    return darwin_available_memory();
#else
    return uv_get_free_memory();
#endif
}

void memory_measure(Kernel kernel, berth_v1_Memory *memory)
{
    const char *info = kernel_text(kernel, "/proc", "meminfo");
    uint64_t total = 1024 * number_or(value_of(info, "MemTotal", kernel.arena), 0);
    uint64_t untouched_kib = number_or(value_of(info, "MemFree", kernel.arena), 0);
    uint64_t available =
        1024 * number_or(value_of(info, "MemAvailable", kernel.arena), untouched_kib);
    if (!total) {
        total = uv_get_total_memory();
        available = available_without_proc();
    }
    cgroup_limit_memory(kernel, &total, &available);
    berth_v1_Memory_set_total_bytes(memory, total);
    berth_v1_Memory_set_free_bytes(memory, available);
}

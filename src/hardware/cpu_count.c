#include "hardware/cgroup.h"
#include "hardware/host.h"

#include <ctype.h>
#include <stdlib.h>
#include <sys/param.h>
#include <uv.h>

enum { MOST_CPUS = 8192 }; /* Linux's own limit. */
static const char CPUS[] = "/sys/devices/system/cpu";

/* Marks the processors of a list such as "0-3,8". */
static void mark(bool set[MOST_CPUS], const char *list)
{
    while (isdigit((unsigned char)*list)) {
        char *end = NULL;
        size_t first = strtoul(list, &end, 10);
        size_t last = *end == '-' ? strtoul(end + 1, &end, 10) : first;
        for (size_t cpu = first; cpu <= last && cpu < MOST_CPUS; cpu++) {
            set[cpu] = true;
        }
        list = end + (*end == ',');
    }
}

static void count_allowed(Kernel kernel, uint32_t *threads, uint32_t *cores)
{
    bool allowed[MOST_CPUS] = {0};
    bool online[MOST_CPUS] = {0}; /* The affinity can name processors that are not there. */
    bool core_is_counted[MOST_CPUS] = {0};
    const char *status = kernel_text(kernel, "/proc/self", "status");
    mark(allowed, value_of(status, "Cpus_allowed_list", kernel.arena));
    mark(online, kernel_text(kernel, CPUS, "online"));
    for (size_t cpu = 0; cpu < MOST_CPUS; cpu++) {
        if (!allowed[cpu] || !online[cpu]) {
            continue;
        }
        ++*threads;
        if (!core_is_counted[cpu]) {
            ++*cores;
            upb_StringView siblings =
                berth_text_format(kernel.arena, "cpu%zu/topology/thread_siblings_list", cpu);
            mark(core_is_counted, kernel_text(kernel, CPUS, siblings.data));
        }
    }
}

void cpu_count(Kernel kernel, berth_v1_Cpu *cpu)
{
    uint32_t threads = 0;
    uint32_t cores = 0;
    count_allowed(kernel, &threads, &cores);
    if (!threads) {
        threads = cores = uv_available_parallelism();
#ifdef __APPLE__
        cores = MAX(1, darwin_number("hw.physicalcpu"));
#endif
    }
    uint64_t quota = cgroup_cpu_quota(kernel);
    threads = (uint32_t)MIN(threads, quota);
    berth_v1_Cpu_set_threads(cpu, threads);
    berth_v1_Cpu_set_cores(cpu, MIN(cores, threads));
}

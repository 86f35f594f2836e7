/* The limits that control groups, of either version, put on this process. A group is bound by
 * every group above it too. */
#pragma once

#include "hardware/kernel.h"

/* The CPU quota in whole processors, rounded up. UINT64_MAX where there is none. */
uint64_t cgroup_cpu_quota(Kernel kernel);

/* Lowers both figures to what the groups allow. */
void cgroup_limit_memory(Kernel kernel, uint64_t *total, uint64_t *available);

/* The machine apart from its accelerators. */
#pragma once

#include "hardware/kernel.h"

berth_v1_Platform host_platform(void);

/* Vendor, name, architecture and features, none of which changes. */
void cpu_identify(Kernel kernel, berth_v1_Cpu *cpu);
/* Threads and cores, which can. */
void cpu_count(Kernel kernel, berth_v1_Cpu *cpu);

void memory_measure(Kernel kernel, berth_v1_Memory *memory);

#ifdef __APPLE__
/* What Darwin, which has no /proc, tells in other ways. */
uint32_t darwin_number(const char *sysctl);
uint64_t darwin_available_memory(void);
#endif

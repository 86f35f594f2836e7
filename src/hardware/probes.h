/* One probe for each way to reach an accelerator. Each adds the devices that answer, and none
 * creates a compute context on a GPU. One thread at a time. */
#pragma once

#include "hardware/device.h"
#include "hardware/kernel.h"

/* nvml.c. All zeros is the state before the first call. */
typedef struct {
    bool is_started;
    uint64_t retry_at;   /* By uv_hrtime(). */
    const char *problem; /* Why some cards may be missing. NULL if it listed all that it may. */
    bool hides_the_rest; /* CUDA_VISIBLE_DEVICES rules out every card that it did not list. */
} Nvml;
void nvml_list(Nvml *nvml, Devices *devices);

/* pci.c: the cards on the bus, with no runtime but each with the problem to report if it gets
 * none. */
void pci_list(Kernel kernel, const Nvml *nvml, Devices *devices);

void vulkan_list(Devices *devices);
/* The same from an instance that stays open, which makes later calls cheap. */
void vulkan_watch(Devices *devices);
void hip_list(Devices *devices);
void opencl_list(Devices *devices);

/* apple.c */
void metal_list(Kernel kernel, Devices *devices);
RuntimeSet coreml_runtimes(Kernel kernel, const Devices *metal_devices);

RuntimeSet qnn_runtimes(void);
RuntimeSet nnapi_runtimes(void);
RuntimeSet web_runtimes(void);

/* isolate.c: runs a probe in a child process, which takes the drivers that it loaded, their
 * threads and their crashes with it. `name` is for the warning. */
void list_isolated(void (*list)(Devices *), const char *name, Devices *devices);

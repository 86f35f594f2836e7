/* AMD's cards through ROCm. The declarations follow hip_runtime_api.h. Free memory is not asked
 * for, since hipMemGetInfo() would create a context. */
#include "hardware/library.h"
#include "hardware/probes.h"

#include <ctype.h>

enum { SUCCESS = 0 };

static struct {
    int (*hipGetDeviceCount)(int *count);
    int (*hipDeviceGetName)(char *name, int size, int device);
    int (*hipDeviceGetPCIBusId)(char *address, int size, int device);
    int (*hipDeviceTotalMem)(size_t *bytes, int device);
} api;

static const char *const FILES[] = {
    "libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "/opt/rocm/lib/libamdhip64.so", NULL,
};
static const Symbol SYMBOLS[] = {
    SYMBOL(api, hipGetDeviceCount),
    SYMBOL(api, hipDeviceGetName),
    SYMBOL(api, hipDeviceGetPCIBusId),
    SYMBOL(api, hipDeviceTotalMem),
    {0},
};

void hip_list(Devices *devices)
{
    int count = 0;
    if (!library_bind(FILES, SYMBOLS) || api.hipGetDeviceCount(&count) != SUCCESS) {
        return;
    }
    for (int i = 0; i < count; i++) {
        Device device = {.vendor = berth_v1_GPU_VENDOR_AMD, .runtimes = RUNTIME_BIT(HIP)};
        size_t total = 0;
        if (api.hipDeviceTotalMem(&total, i) != SUCCESS) {
            continue;
        }
        device.total_bytes = total;
        api.hipDeviceGetName(device.name, sizeof device.name, i);
        api.hipDeviceGetPCIBusId(device.address, sizeof device.address, i);
        for (char *digit = device.address; *digit; digit++) {
            *digit = (char)tolower((unsigned char)*digit);
        }
        devices_add(devices, &device);
    }
}

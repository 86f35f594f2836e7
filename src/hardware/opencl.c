/* The declarations follow CL/cl.h and CL/cl_ext.h. OpenCL does not tell free memory. */
#include "hardware/library.h"
#include "hardware/probes.h"

#include <sys/param.h>

enum {
    SUCCESS = 0,
    TYPE_GPU = 1 << 2,
    GLOBAL_MEMORY_SIZE = 0x101F,
    AVAILABLE = 0x1027,
    NAME = 0x102B,
    VENDOR = 0x102C,
    DRIVER_VERSION = 0x102D,
    HOST_UNIFIED_MEMORY = 0x1035,
    PCI_BUS_INFO = 0x410F,
};

static struct {
    int32_t (*clGetPlatformIDs)(uint32_t room, void **platforms, uint32_t *count);
    int32_t (*clGetDeviceIDs)(void *platform, uint64_t type, uint32_t room, void **devices,
                              uint32_t *count);
    int32_t (*clGetDeviceInfo)(void *device, uint32_t what, size_t room, void *value, size_t *size);
} api;

static const char *const FILES[] = {"libOpenCL.so.1", "libOpenCL.so", NULL};
static const Symbol SYMBOLS[] = {
    SYMBOL(api, clGetPlatformIDs),
    SYMBOL(api, clGetDeviceIDs),
    SYMBOL(api, clGetDeviceInfo),
    {0},
};

#define ASK(handle, what, value) \
    (api.clGetDeviceInfo(handle, what, sizeof(value), &(value), NULL) == SUCCESS)

static void add_device(void *handle, Devices *devices)
{
    Device device = {.runtimes = RUNTIME_BIT(OPENCL)};
    uint32_t is_available = 0;
    if (!ASK(handle, AVAILABLE, is_available) || !is_available ||
        !ASK(handle, GLOBAL_MEMORY_SIZE, device.total_bytes)) {
        return;
    }
    char text[1024];
    SET_TEXT(device.name, "%s", ASK(handle, NAME, text) ? text : "");
    SET_TEXT(device.driver_version, "%s", ASK(handle, DRIVER_VERSION, text) ? text : "");
    /* By name, since the vendor ids of phones' GPUs are not PCI's. */
    device.vendor = vendor_from_name(ASK(handle, VENDOR, text) ? text : "");
    uint32_t is_unified = 0;
    device.integrated = ASK(handle, HOST_UNIFIED_MEMORY, is_unified) && is_unified;
    struct {
        uint32_t domain, bus, slot, function;
    } pci;
    if (ASK(handle, PCI_BUS_INFO, pci)) {
        device_set_address(&device, pci.domain, pci.bus, pci.slot, pci.function);
    }
    devices_add(devices, &device);
}

void opencl_list(Devices *devices)
{
    void *platforms[16];
    uint32_t platform_count = 0;
    if (!library_bind(FILES, SYMBOLS) ||
        api.clGetPlatformIDs(COUNT_OF(platforms), platforms, &platform_count) != SUCCESS) {
        return;
    }
    for (size_t p = 0; p < MIN(platform_count, COUNT_OF(platforms)); p++) {
        void *handles[MOST_DEVICES];
        uint32_t count = 0;
        if (api.clGetDeviceIDs(platforms[p], TYPE_GPU, MOST_DEVICES, handles, &count) != SUCCESS) {
            continue;
        }
        for (size_t i = 0; i < MIN(count, COUNT_OF(handles)); i++) {
            add_device(handles[i], devices);
        }
    }
}

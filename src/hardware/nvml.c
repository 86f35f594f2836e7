/* NVIDIA's cards, through the management library: it takes no GPU memory, where CUDA takes half
 * a gigabyte. The declarations follow nvml.h, which is not needed to build. */
#include "hardware/library.h"
#include "hardware/probes.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

enum {
    SUCCESS = 0,
    NOT_SUPPORTED = 3,
    NO_PERMISSION = 4,
    VERSION_MISMATCH = 18,
};

/* A start that fails runs NVIDIA's module loader, which is too slow for every refresh. */
static const uint64_t RETRY_NANOSECONDS = 30000000000;

typedef void *Handle;

typedef struct {
    char legacy_bus_id[16];
    unsigned domain, bus, slot, device_id, subsystem_id;
    char bus_id[32];
} PciInfo;

typedef struct {
    unsigned long long total, free, used;
} MemoryInfo;

static struct {
    int (*nvmlInit_v2)(void);
    int (*nvmlSystemGetDriverVersion)(char *version, unsigned size);
    int (*nvmlDeviceGetCount_v2)(unsigned *count);
    int (*nvmlDeviceGetHandleByIndex_v2)(unsigned index, Handle *card);
    int (*nvmlDeviceGetHandleByUUID)(const char *uuid, Handle *card);
    int (*nvmlDeviceGetDeviceHandleFromMigDeviceHandle)(Handle slice, Handle *card);
    int (*nvmlDeviceGetName)(Handle card, char *name, unsigned size);
    int (*nvmlDeviceGetUUID)(Handle card, char *uuid, unsigned size);
    int (*nvmlDeviceGetPciInfo_v3)(Handle card, PciInfo *info);
    int (*nvmlDeviceGetMemoryInfo)(Handle card, MemoryInfo *info);
} api;

static const char *const FILES[] = {"libnvidia-ml.so.1", NULL};
static const Symbol SYMBOLS[] = {
    SYMBOL(api, nvmlInit_v2),
    SYMBOL(api, nvmlSystemGetDriverVersion),
    SYMBOL(api, nvmlDeviceGetCount_v2),
    SYMBOL(api, nvmlDeviceGetHandleByIndex_v2),
    SYMBOL(api, nvmlDeviceGetHandleByUUID),
    SYMBOL(api, nvmlDeviceGetDeviceHandleFromMigDeviceHandle),
    SYMBOL(api, nvmlDeviceGetName),
    SYMBOL(api, nvmlDeviceGetUUID),
    SYMBOL(api, nvmlDeviceGetPciInfo_v3),
    SYMBOL(api, nvmlDeviceGetMemoryInfo),
    {0},
};

static const char NO_LIBRARY[] =
    "NVIDIA's libnvidia-ml.so.1 is missing or too old; install the NVIDIA driver's libraries or, "
    "in a container, start it with --gpus all";
static const char MISMATCH[] =
    "the NVIDIA kernel module and libraries are of different versions, as after an update; reboot";
static const char FORBIDDEN[] =
    "the NVIDIA driver denies access; give this user access to /dev/nvidia* or, on a card that is "
    "split by MIG, name a slice in CUDA_VISIBLE_DEVICES";
static const char SILENT[] =
    "the NVIDIA driver does not answer for it; see what 'nvidia-smi' says, and reboot";

static const char *problem_of(int status)
{
    return status == VERSION_MISMATCH ? MISMATCH : status == NO_PERMISSION ? FORBIDDEN : SILENT;
}

static bool start(Nvml *nvml)
{
    if (!nvml->is_started && uv_hrtime() >= nvml->retry_at) {
        nvml->retry_at = uv_hrtime() + RETRY_NANOSECONDS;
        nvml->problem = NO_LIBRARY;
        if (library_bind(FILES, SYMBOLS)) {
            int status = api.nvmlInit_v2();
            nvml->is_started = status == SUCCESS;
            nvml->problem = problem_of(status);
        }
    }
    return nvml->is_started;
}

/* `part` is the card, or a MIG slice of it. */
static void add_card(Handle card, Handle part, Devices *devices)
{
    Device device = {.vendor = berth_v1_GPU_VENDOR_NVIDIA};
    PciInfo pci = {0};
    if (api.nvmlDeviceGetPciInfo_v3(card, &pci) == SUCCESS) {
        const char *function = strrchr(pci.bus_id, '.');
        device_set_address(&device, pci.domain, pci.bus, pci.slot,
                           function ? (uint32_t)number_or(function + 1, 0) : 0);
    }
    api.nvmlDeviceGetName(part, device.name, sizeof device.name);
    api.nvmlSystemGetDriverVersion(device.driver_version, sizeof device.driver_version);

    MemoryInfo memory = {0};
    int status = api.nvmlDeviceGetMemoryInfo(part, &memory);
    device.is_measured = status == SUCCESS;
    device.integrated = status == NOT_SUPPORTED; /* Jetson and GB10 have none of their own. */
    device.total_bytes = memory.total;
    device.free_bytes = memory.free;
    device.runtimes = device.is_measured || device.integrated ? RUNTIME_BIT(CUDA) : 0;
    device.problem = problem_of(status);
    devices_merge(devices, &device);
}

static void add_by_index(Nvml *nvml, unsigned index, Devices *devices)
{
    Handle card = NULL;
    int status = api.nvmlDeviceGetHandleByIndex_v2(index, &card);
    if (status == SUCCESS) {
        add_card(card, card, devices);
    } else if (status != NO_PERMISSION) { /* That one is a scheduler keeping it for another job. */
        nvml->problem = problem_of(status);
    }
}

/* The card that an index or the start of a UUID names, or `count` if not exactly one. */
static unsigned index_of(const char *entry, unsigned count)
{
    if (isdigit((unsigned char)*entry)) {
        unsigned long index = strtoul(entry, NULL, 10);
        return index < count ? (unsigned)index : count;
    }
    unsigned found = count;
    unsigned matches = 0;
    for (unsigned i = 0; i < count && strncmp(entry, "GPU-", 4) == 0; i++) {
        Handle card = NULL;
        char uuid[96];
        if (api.nvmlDeviceGetHandleByIndex_v2(i, &card) == SUCCESS &&
            api.nvmlDeviceGetUUID(card, uuid, sizeof uuid) == SUCCESS &&
            strncmp(uuid, entry, strlen(entry)) == 0) {
            found = i;
            matches++;
        }
    }
    return matches == 1 ? found : count;
}

/* Like CUDA, it keeps the list's order and stops at the first entry that names nothing. */
static void add_visible(Nvml *nvml, const char *list, unsigned count, Devices *devices)
{
    while (*list) {
        char entry[96];
        list += strspn(list, " ");
        size_t size = strcspn(list, ",");
        SET_TEXT(entry, "%.*s", (int)size, list);
        list += size + (list[size] == ',');

        Handle slice = NULL;
        Handle card = NULL;
        unsigned index = index_of(entry, count);
        if (index < count) {
            add_by_index(nvml, index, devices);
        } else if (strncmp(entry, "MIG-", 4) == 0 &&
                   api.nvmlDeviceGetHandleByUUID(entry, &slice) == SUCCESS &&
                   api.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(slice, &card) == SUCCESS) {
            add_card(card, slice, devices);
        } else {
            return;
        }
    }
}

void nvml_list(Nvml *nvml, Devices *devices)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    nvml->hides_the_rest = visible && (!*visible || *visible == '-');
    if (nvml->hides_the_rest) {
        return;
    }
    unsigned count = 0;
    if (start(nvml)) {
        int status = api.nvmlDeviceGetCount_v2(&count);
        nvml->problem = status == SUCCESS && count ? NULL : problem_of(status);
    }
    if (visible) {
        add_visible(nvml, visible, count, devices);
        nvml->hides_the_rest = !nvml->problem;
    }
    for (unsigned i = 0; !visible && i < count; i++) {
        add_by_index(nvml, i, devices);
    }
    /* The kernel module loads only where there is a card, even if a sandbox hides the bus. */
    if (nvml->problem == MISMATCH) {
        devices_add(devices, &(Device){.vendor = berth_v1_GPU_VENDOR_NVIDIA, .problem = MISMATCH});
    }
}

/* libnvidia-ml.so.1
 *
 *     nvml pci= total= free= [uuid=] [handle_status=] [memory_status=] name=
 *     nvml-slice uuid= card=LINE total= free= name=    a MIG slice
 *     nvml-driver status=                              fails with this nvmlReturn_t */
#include "script.h"

#include <nvml.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { FIRST_SLICE = 128 };
static bool is_started;

static const char *kind_of(nvmlDevice_t device)
{
    return line_of(device) < FIRST_SLICE ? "nvml" : "nvml-slice";
}

static uint64_t number_of(nvmlDevice_t device, const char *key)
{
    return script_number(kind_of(device), line_of(device) % FIRST_SLICE, key);
}

static nvmlReturn_t copy_text(nvmlDevice_t device, const char *key, char *out, unsigned size)
{
    Text value = script_text(kind_of(device), line_of(device) % FIRST_SLICE, key);
    return snprintf(out, size, "%s", value.text) < (int)size ? NVML_SUCCESS
                                                             : NVML_ERROR_INSUFFICIENT_SIZE;
}

static nvmlReturn_t driver_status(void)
{
    return (nvmlReturn_t)script_number("nvml-driver", 0, "status");
}

nvmlReturn_t nvmlInit_v2(void)
{
    is_started = driver_status() == NVML_SUCCESS;
    return driver_status();
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length)
{
    snprintf(version, length, "575.57.08");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *deviceCount)
{
    nvmlReturn_t status = is_started ? driver_status() : NVML_ERROR_UNINITIALIZED;
    if (status == NVML_SUCCESS) {
        *deviceCount = script_count("nvml");
    }
    return status;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device)
{
    *device = handle_of(index);
    return index < script_count("nvml") ? (nvmlReturn_t)number_of(*device, "handle_status")
                                        : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
    for (size_t i = 0; i < script_count("nvml-slice"); i++) {
        if (strcmp(uuid, script_text("nvml-slice", i, "uuid").text) == 0) {
            *device = handle_of(FIRST_SLICE + i);
            return NVML_SUCCESS;
        }
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t migDevice,
                                                          nvmlDevice_t *device)
{
    *device = handle_of(number_of(migDevice, "card"));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length)
{
    return copy_text(device, "name", name, length);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length)
{
    return copy_text(device, "uuid", uuid, length);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
    if (!script_text("nvml", line_of(device), "pci").text[0]) {
        return NVML_ERROR_NOT_SUPPORTED;
    }
    Address at = script_address("nvml", line_of(device));
    *pci = (nvmlPciInfo_t){.domain = at.domain, .bus = at.bus, .device = at.slot};
    snprintf(pci->busId, sizeof pci->busId, "%08X:%02X:%02X.%X", at.domain, at.bus, at.slot,
             at.function);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    nvmlReturn_t status = (nvmlReturn_t)number_of(device, "memory_status");
    if (status == NVML_SUCCESS) {
        memory->total = number_of(device, "total");
        memory->free = number_of(device, "free");
        memory->used = memory->total - memory->free;
    }
    return status;
}

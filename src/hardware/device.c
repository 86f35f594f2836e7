#include "hardware/device.h"

#include "base/list.h"

#include <string.h>
#include <strings.h>
#include <sys/param.h>

static const struct {
    berth_v1_GpuVendor vendor;
    uint32_t pci_id;
    const char *name;
} VENDORS[] = {
    {berth_v1_GPU_VENDOR_NVIDIA, 0x10de, "NVIDIA"},
    {berth_v1_GPU_VENDOR_AMD, 0x1002, "AMD"},
    {berth_v1_GPU_VENDOR_AMD, 0x1002, "Advanced Micro Devices"},
    {berth_v1_GPU_VENDOR_INTEL, 0x8086, "Intel"},
    {berth_v1_GPU_VENDOR_APPLE, 0x106b, "Apple"},
    {berth_v1_GPU_VENDOR_QUALCOMM, 0x5143, "Qualcomm"},
    {berth_v1_GPU_VENDOR_ARM, 0x13b5, "Arm"},
};

berth_v1_GpuVendor vendor_from_pci_id(uint64_t id)
{
    for (size_t i = 0; i < COUNT_OF(VENDORS); i++) {
        if (VENDORS[i].pci_id == id) {
            return VENDORS[i].vendor;
        }
    }
    return berth_v1_GPU_VENDOR_UNSPECIFIED;
}

berth_v1_GpuVendor vendor_from_name(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(VENDORS); i++) {
        if (strncasecmp(name, VENDORS[i].name, strlen(VENDORS[i].name)) == 0) {
            return VENDORS[i].vendor;
        }
    }
    return berth_v1_GPU_VENDOR_UNSPECIFIED;
}

berth_v1_Runtime runtimes_take(RuntimeSet *set)
{
    berth_v1_Runtime first = __builtin_ctz(*set);
    *set &= *set - 1;
    return first;
}

void device_set_address(Device *device, uint32_t domain, uint32_t bus, uint32_t slot,
                        uint32_t function)
{
    SET_TEXT(device->address, "%04x:%02x:%02x.%x", domain, bus, slot, function);
}

void devices_add(Devices *devices, const Device *device)
{
    if (devices->count < MOST_DEVICES) {
        devices->items[devices->count] = *device;
        devices->count++;
    }
}

/* How strongly two sightings look like one GPU, from 0 for not at all. Phones, WSL and older
 * drivers give no address, and then the vendor is all there is to go by. */
static int likeness(const Device *known, const Device *sighting)
{
    if (known->software || sighting->software) {
        return 0;
    }
    if (*known->address && *sighting->address) {
        return strcmp(known->address, sighting->address) == 0 ? 4 : 0;
    }
    if (known->vendor != sighting->vendor) {
        return 0;
    }
    if (known->runtimes & sighting->runtimes) {
        return *known->address ? 1 : 0; /* A second driver for a card on the bus, or a twin. */
    }
    return known->integrated == sighting->integrated ? 3 : 2;
}

Device *devices_find(Devices *devices, const Device *sighting)
{
    Device *best = NULL;
    int best_likeness = 0;
    for (size_t i = 0; i < devices->count; i++) {
        int found = likeness(&devices->items[i], sighting);
        if (found > best_likeness) {
            best = &devices->items[i];
            best_likeness = found;
        }
    }
    return best;
}

#define FILL_TEXT(field)                                            \
    if (!*known->field) {                                           \
        memcpy(known->field, sighting->field, sizeof known->field); \
    }

void devices_merge(Devices *devices, const Device *sighting)
{
    Device *known = devices_find(devices, sighting);
    if (!known) {
        devices_add(devices, sighting);
        return;
    }
    FILL_TEXT(address)
    FILL_TEXT(name)
    FILL_TEXT(driver_version)
    known->runtimes |= sighting->runtimes;
    known->integrated |= sighting->integrated;
    if (!known->is_measured && (sighting->is_measured || !known->total_bytes)) {
        known->is_measured = sighting->is_measured;
        known->total_bytes = sighting->total_bytes;
        known->free_bytes = sighting->free_bytes;
    }
}

static void report_memory(const Device *device, const berth_v1_Memory *system, berth_v1_Gpu *gpu,
                          upb_Arena *arena)
{
    bool is_shared = device->runtimes && (device->integrated || device->software);
    uint64_t total = device->total_bytes;
    if (is_shared && !total) {
        total = berth_v1_Memory_total_bytes(system);
    }
    uint64_t available = device->is_measured ? MIN(device->free_bytes, total) : total;
    if (is_shared) {
        uint64_t reachable = berth_v1_Memory_free_bytes(system) + device->reserved_free_bytes;
        available = MIN(available, reachable);
    }
    berth_v1_Memory *memory = berth_v1_Gpu_mutable_memory(gpu, arena);
    berth_v1_Memory_set_total_bytes(memory, total);
    berth_v1_Memory_set_free_bytes(memory, available);
    berth_v1_Gpu_set_free_is_estimate(gpu, total && !device->is_measured && !is_shared);
}

static const char *name_of(const Device *device)
{
    for (size_t i = 0; !*device->name && i < COUNT_OF(VENDORS); i++) {
        if (VENDORS[i].vendor == device->vendor) {
            return VENDORS[i].name;
        }
    }
    return device->name;
}

RuntimeSet devices_report(const Devices *devices, berth_v1_HardwareProfile *profile,
                          upb_Arena *arena)
{
    RuntimeSet all = 0;
    size_t labelled = 0;
    for (const Device *device = devices->items; device < devices->items + devices->count;
         device++) {
        berth_v1_Gpu *gpu = berth_v1_HardwareProfile_add_gpus(profile, arena);
        berth_v1_Gpu_set_id(gpu, *device->address
                                     ? berth_text_mend(arena, berth_text(device->address))
                                     : berth_text_format(arena, "gpu%zu", labelled++));
        berth_v1_Gpu_set_name(gpu, berth_text_mend(arena, berth_text(name_of(device))));
        berth_v1_Gpu_set_driver_version(gpu,
                                        berth_text_mend(arena, berth_text(device->driver_version)));
        berth_v1_Gpu_set_vendor(gpu, device->vendor);
        berth_v1_Gpu_set_integrated(gpu, device->integrated);
        berth_v1_Gpu_set_software(gpu, device->software);
        berth_v1_Gpu_set_apple_generation(gpu, device->apple_generation);
        berth_v1_Gpu_set_problem(gpu, berth_text(device->runtimes ? NULL : device->problem));
        report_memory(device, berth_v1_HardwareProfile_memory(profile), gpu, arena);
        for (RuntimeSet rest = device->runtimes; rest;) {
            berth_v1_Gpu_add_runtimes(gpu, runtimes_take(&rest), arena);
        }
        all |= device->software ? 0 : device->runtimes;
    }
    return all;
}

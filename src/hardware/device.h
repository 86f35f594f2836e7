/* What one probe saw of one GPU, and how several such sightings become one. */
#pragma once

#include <berth/codec.h>
#include <stdio.h>

typedef uint32_t RuntimeSet;
#define RUNTIME_BIT(name) ((RuntimeSet)1 << berth_v1_RUNTIME_##name)
/* Removes the first from a set that is not empty. */
berth_v1_Runtime runtimes_take(RuntimeSet *set);

/* Zero stands for unknown. It points to nothing but literals, so a child process can fill it. */
typedef struct {
    char address[24]; /* On the PCI bus. */
    char name[128];
    char driver_version[80];
    berth_v1_GpuVendor vendor;
    RuntimeSet runtimes;
    uint32_t apple_generation;
    bool integrated;
    bool software;
    bool is_measured; /* `free_bytes` is a reading of this moment. */
    uint64_t total_bytes;
    uint64_t free_bytes;
    uint64_t reserved_free_bytes; /* The part of that which the firmware keeps from the system. */
    const char *problem;          /* The one to report should nothing reach it. */
} Device;

#define SET_TEXT(field, ...) snprintf(field, sizeof(field), __VA_ARGS__)
void device_set_address(Device *device, uint32_t domain, uint32_t bus, uint32_t slot,
                        uint32_t function);

berth_v1_GpuVendor vendor_from_pci_id(uint64_t id);
berth_v1_GpuVendor vendor_from_name(const char *name);

enum { MOST_DEVICES = 128 };
typedef struct {
    size_t count;
    Device items[MOST_DEVICES];
} Devices;

void devices_add(Devices *devices, const Device *device);
/* The entry for the same physical GPU, or NULL. */
Device *devices_find(Devices *devices, const Device *sighting);
/* Fills in what that entry lacks, so the best source goes first. Adds one if there is none. */
void devices_merge(Devices *devices, const Device *sighting);

/* Adds them to the profile, whose memory must be set. Returns the runtimes that reach any. */
RuntimeSet devices_report(const Devices *devices, berth_v1_HardwareProfile *profile,
                          upb_Arena *arena);

#include "base/files.h"
#include "hardware/probes.h"

#include <string.h>
#include <unistd.h>

static const char BUS[] = "/sys/bus/pci/devices";

enum {
    CLASS_DISPLAY = 0x03,
    CLASS_ACCELERATOR = 0x12, /* AMD's Instinct cards. */
    AMD_PROCESSORS = 0x1022,  /* The vendor id of all of an APU but its graphics. */
    ATI_ES1000 = 0x515e,
    ATI_RAGE_XL = 0x4752,
};

/* The displays of management controllers and virtual machines come from other vendors, but for
 * two old ones. */
static bool is_gpu(Kernel kernel, const char *folder, berth_v1_GpuVendor *vendor)
{
    uint64_t class = kernel_number(kernel, folder, "class", 0) >> 16;
    if (class != CLASS_DISPLAY && class != CLASS_ACCELERATOR) {
        return false;
    }
    *vendor = vendor_from_pci_id(kernel_number(kernel, folder, "vendor", 0));
    if (*vendor == berth_v1_GPU_VENDOR_AMD) {
        uint64_t model = kernel_number(kernel, folder, "device", 0);
        return model != ATI_ES1000 && model != ATI_RAGE_XL;
    }
    return class == CLASS_DISPLAY &&
           (*vendor == berth_v1_GPU_VENDOR_NVIDIA || *vendor == berth_v1_GPU_VENDOR_INTEL);
}

static const char *driver_of(Kernel kernel, const char *folder)
{
    char target[1024];
    ssize_t size = readlink(kernel_path(kernel, folder, "driver"), target, sizeof target);
    return path_name(
        berth_text_copy(kernel.arena, (upb_StringView){target, size > 0 ? size : 0}).data);
}

/* Judged without a driver, because a missing one must not make it pass for a graphics card. */
static bool is_integrated(Kernel kernel, const Device *device)
{
    if (device->vendor == berth_v1_GPU_VENDOR_INTEL) {
        return strcmp(device->address, "0000:00:02.0") == 0;
    }
    int slot_size = (int)strcspn(device->address, ".");
    for (int function = 1; device->vendor == berth_v1_GPU_VENDOR_AMD && function < 8; function++) {
        upb_StringView sibling =
            berth_text_format(kernel.arena, "%.*s.%d/vendor", slot_size, device->address, function);
        if (kernel_number(kernel, BUS, sibling.data, 0) == AMD_PROCESSORS) {
            return true;
        }
    }
    return false;
}

/* amdgpu publishes its counters, which spares keeping a Vulkan driver loaded or a HIP context. */
static void measure_amdgpu(Kernel kernel, const char *folder, Device *device)
{
    device->total_bytes = kernel_number(kernel, folder, "mem_info_vram_total", 0);
    device->free_bytes =
        remaining(device->total_bytes, kernel_number(kernel, folder, "mem_info_vram_used", 0));
    device->is_measured = device->total_bytes > 0;
    if (device->integrated) {
        uint64_t shared = kernel_number(kernel, folder, "mem_info_gtt_total", 0);
        device->reserved_free_bytes = device->free_bytes;
        device->total_bytes += shared;
        device->free_bytes +=
            remaining(shared, kernel_number(kernel, folder, "mem_info_gtt_used", 0));
    }
}

/* Whether this user may open the file through which Vulkan would reach it. */
static bool can_open_render_node(Kernel kernel, const char *folder)
{
    List names = {0};
    berth_error ignored;
    folder_list(kernel_path(kernel, folder, "drm"), kernel.arena, &names, &ignored);
    bool can = false;
    for (size_t i = 0; i < names.count; i++) {
        can |= strncmp(names.items[i], "renderD", 7) == 0 &&
               access(kernel_path(kernel, "/dev/dri", names.items[i]), R_OK | W_OK) == 0;
    }
    list_free(&names);
    return can;
}

static const char *problem_of(Kernel kernel, const char *folder, berth_v1_GpuVendor vendor,
                              const char *driver)
{
    if (vendor == berth_v1_GPU_VENDOR_NVIDIA) {
        return *driver ? "another kernel driver holds it; install NVIDIA's driver and reboot"
                       : "no kernel driver is loaded for it; install NVIDIA's driver and reboot "
                         "(with Secure Boot, its module must be signed)";
    }
    if (!*driver) {
        return "no kernel driver is loaded for it; update the kernel and its firmware package";
    }
    if (!can_open_render_node(kernel, folder)) {
        return "its file in /dev/dri cannot be opened; add this user to the 'render' group or, in "
               "a container, start it with --device /dev/dri";
    }
    return "no Vulkan driver reaches it; install the Vulkan loader and Mesa's Vulkan drivers";
}

void pci_list(Kernel kernel, const Nvml *nvml, Devices *devices)
{
    List addresses = {0};
    berth_error ignored;
    folder_list(kernel_path(kernel, BUS, ""), kernel.arena, &addresses, &ignored);
    for (size_t i = 0; i < addresses.count; i++) {
        const char *folder = path_join(kernel.arena, BUS, addresses.items[i]);
        Device device = {0};
        if (!is_gpu(kernel, folder, &device.vendor)) {
            continue;
        }
        const char *driver = driver_of(kernel, folder);
        if (has_word("vfio-pci pci-stub pciback", driver)) {
            continue; /* It is set aside for a virtual machine. */
        }
        SET_TEXT(device.address, "%s", (const char *)addresses.items[i]);
        device.integrated = is_integrated(kernel, &device);
        measure_amdgpu(kernel, folder, &device);
        /* A container sees the whole bus. What a working NVML leaves out is not this process's. */
        device.problem = strcmp(driver, "nvidia") == 0
                             ? nvml->problem
                             : problem_of(kernel, folder, device.vendor, driver);
        if (device.problem) {
            devices_add(devices, &device);
        }
    }
    list_free(&addresses);
}

#include "hardware/library.h"
#include "hardware/probes.h"

#include <stdlib.h>
#include <string.h>

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

static struct {
    PFN_vkCreateInstance vkCreateInstance;
    PFN_vkDestroyInstance vkDestroyInstance;
    PFN_vkEnumeratePhysicalDevices vkEnumeratePhysicalDevices;
    PFN_vkEnumerateDeviceExtensionProperties vkEnumerateDeviceExtensionProperties;
    PFN_vkGetPhysicalDeviceProperties2 vkGetPhysicalDeviceProperties2;
    PFN_vkGetPhysicalDeviceMemoryProperties2 vkGetPhysicalDeviceMemoryProperties2;
} api;

static const char *const FILES[] = {"libvulkan.so.1", "libvulkan.so", NULL};
static const Symbol SYMBOLS[] = {
    SYMBOL(api, vkCreateInstance),
    SYMBOL(api, vkDestroyInstance),
    SYMBOL(api, vkEnumeratePhysicalDevices),
    SYMBOL(api, vkEnumerateDeviceExtensionProperties),
    SYMBOL(api, vkGetPhysicalDeviceProperties2),
    SYMBOL(api, vkGetPhysicalDeviceMemoryProperties2),
    {0},
};

typedef struct {
    bool budget;
    bool pci;
    bool driver;
} Extensions;

static Extensions extensions_of(VkPhysicalDevice physical)
{
    uint32_t count = 0;
    api.vkEnumerateDeviceExtensionProperties(physical, NULL, &count, NULL);
    VkExtensionProperties *all = berth_alloc(count, sizeof *all);
    api.vkEnumerateDeviceExtensionProperties(physical, NULL, &count, all);
    Extensions has = {0};
    for (uint32_t i = 0; i < count; i++) {
        has.budget |= strcmp(all[i].extensionName, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME) == 0;
        has.pci |= strcmp(all[i].extensionName, VK_EXT_PCI_BUS_INFO_EXTENSION_NAME) == 0;
        has.driver |= strcmp(all[i].extensionName, VK_KHR_DRIVER_PROPERTIES_EXTENSION_NAME) == 0;
    }
    free(all);
    return has;
}

static void identify(VkPhysicalDevice physical, Extensions has, Device *device)
{
    /* NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the driver fills it. */
    VkPhysicalDeviceDriverProperties driver = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES};
    VkPhysicalDevicePCIBusInfoPropertiesEXT pci = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT,
        .pNext = has.driver ? &driver : NULL};
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                       .pNext = has.pci ? &pci : pci.pNext};
    api.vkGetPhysicalDeviceProperties2(physical, &all);

    SET_TEXT(device->name, "%s", all.properties.deviceName);
    SET_TEXT(device->driver_version, "%s", driver.driverInfo);
    device->vendor = vendor_from_pci_id(all.properties.vendorID);
    device->integrated = all.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
    device->software = all.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    if (has.pci && !device->software) {
        device_set_address(device, pci.pciDomain, pci.pciBus, pci.pciDevice, pci.pciFunction);
    }
}

static void measure(VkPhysicalDevice physical, Extensions has, Device *device)
{
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 all = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
        .pNext = has.budget ? &budget : NULL};
    api.vkGetPhysicalDeviceMemoryProperties2(physical, &all);

    device->is_measured = has.budget;
    for (uint32_t i = 0; i < all.memoryProperties.memoryHeapCount; i++) {
        VkMemoryHeap heap = all.memoryProperties.memoryHeaps[i];
        /* To an integrated GPU, the host's heap is as near as its own. */
        if (device->integrated || (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT)) {
            device->total_bytes += heap.size;
            device->free_bytes += remaining(budget.heapBudget[i], budget.heapUsage[i]);
        }
    }
}

static VkInstance open_instance(void)
{
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                     .pApplicationName = "berth",
                                     .apiVersion = VK_API_VERSION_1_1};
    VkInstanceCreateInfo request = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                    .pApplicationInfo = &application};
    VkInstance instance = NULL;
    bool is_open = library_bind(FILES, SYMBOLS) &&
                   api.vkCreateInstance(&request, NULL, &instance) == VK_SUCCESS;
    return is_open ? instance : NULL;
}

static void list_from(VkInstance instance, Devices *devices)
{
    VkPhysicalDevice physical[MOST_DEVICES];
    uint32_t count = MOST_DEVICES;
    if (api.vkEnumeratePhysicalDevices(instance, &count, physical) < VK_SUCCESS) {
        return;
    }
    for (uint32_t i = 0; i < count; i++) {
        Device device = {.runtimes = RUNTIME_BIT(VULKAN)};
        Extensions has = extensions_of(physical[i]);
        identify(physical[i], has, &device);
        measure(physical[i], has, &device);
        devices_add(devices, &device);
    }
}

void vulkan_list(Devices *devices)
{
    VkInstance instance = open_instance();
    if (instance) {
        list_from(instance, devices);
        api.vkDestroyInstance(instance, NULL);
    }
}

void vulkan_watch(Devices *devices)
{
    static VkInstance instance;
    if (!instance) {
        instance = open_instance();
    }
    if (instance) {
        list_from(instance, devices);
    }
}

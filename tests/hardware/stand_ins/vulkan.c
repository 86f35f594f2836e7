/* libvulkan.so.1
 *
 *     vulkan vendor=ID type=VkPhysicalDeviceType total= [pci=] [budget= usage=] name=
 *     vulkan-crash
 *
 * Each device has a heap of its own of `total` bytes, and a host heap of 1000 bytes. */
#include "script.h"

#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <vulkan/vulkan_core.h>

static const char KIND[] = "vulkan";
enum { HOST_HEAP_BYTES = 1000 };

static bool has(VkPhysicalDevice device, const char *key)
{
    return script_text(KIND, line_of(device), key).text[0];
}

static void *find_in_chain(void *chain, VkStructureType type, bool is_supported)
{
    VkBaseOutStructure *link = chain;
    while (link && link->sType != type) {
        link = link->pNext;
    }
    if (link && !is_supported) {
        abort(); /* The specification forbids it. */
    }
    return link;
}

VkResult vkCreateInstance(const VkInstanceCreateInfo *pCreateInfo,
                          const VkAllocationCallbacks *pAllocator, VkInstance *pInstance)
{
    if (script_count("vulkan-crash")) {
        raise(SIGKILL);
    }
    *pInstance = handle_of(0);
    return script_count(KIND) ? VK_SUCCESS : VK_ERROR_INCOMPATIBLE_DRIVER;
}

void vkDestroyInstance(VkInstance instance, const VkAllocationCallbacks *pAllocator)
{
}

VkResult vkEnumeratePhysicalDevices(VkInstance instance, uint32_t *pPhysicalDeviceCount,
                                    VkPhysicalDevice *pPhysicalDevices)
{
    *pPhysicalDeviceCount = script_count(KIND);
    for (size_t i = 0; pPhysicalDevices && i < *pPhysicalDeviceCount; i++) {
        pPhysicalDevices[i] = handle_of(i);
    }
    return VK_SUCCESS;
}

VkResult vkEnumerateDeviceExtensionProperties(VkPhysicalDevice physicalDevice,
                                              const char *pLayerName, uint32_t *pPropertyCount,
                                              VkExtensionProperties *pProperties)
{
    VkExtensionProperties all[2];
    uint32_t count = 0;
    if (has(physicalDevice, "pci")) {
        all[count++] = (VkExtensionProperties){VK_EXT_PCI_BUS_INFO_EXTENSION_NAME, 1};
    }
    if (has(physicalDevice, "budget")) {
        all[count++] = (VkExtensionProperties){VK_EXT_MEMORY_BUDGET_EXTENSION_NAME, 1};
    }
    for (size_t i = 0; pProperties && i < count; i++) {
        pProperties[i] = all[i];
    }
    *pPropertyCount = count;
    return VK_SUCCESS;
}

void vkGetPhysicalDeviceProperties2(VkPhysicalDevice physicalDevice,
                                    VkPhysicalDeviceProperties2 *pProperties)
{
    size_t line = line_of(physicalDevice);
    VkPhysicalDeviceProperties *core = &pProperties->properties;
    core->vendorID = (uint32_t)script_number(KIND, line, "vendor");
    core->deviceType = (VkPhysicalDeviceType)script_number(KIND, line, "type");
    snprintf(core->deviceName, sizeof core->deviceName, "%s", script_text(KIND, line, "name").text);
    VkPhysicalDevicePCIBusInfoPropertiesEXT *pci =
        find_in_chain(pProperties, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT,
                      has(physicalDevice, "pci"));
    if (pci) {
        Address at = script_address(KIND, line);
        pci->pciDomain = at.domain;
        pci->pciBus = at.bus;
        pci->pciDevice = at.slot;
        pci->pciFunction = at.function;
    }
}

void vkGetPhysicalDeviceMemoryProperties2(VkPhysicalDevice physicalDevice,
                                          VkPhysicalDeviceMemoryProperties2 *pMemoryProperties)
{
    size_t line = line_of(physicalDevice);
    pMemoryProperties->memoryProperties = (VkPhysicalDeviceMemoryProperties){
        .memoryHeapCount = 2,
        .memoryHeaps = {{HOST_HEAP_BYTES, 0},
                        {script_number(KIND, line, "total"), VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}},
    };
    VkPhysicalDeviceMemoryBudgetPropertiesEXT *budget = find_in_chain(
        pMemoryProperties, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT,
        has(physicalDevice, "budget"));
    if (budget) {
        budget->heapBudget[0] = HOST_HEAP_BYTES;
        budget->heapUsage[0] = 0;
        budget->heapBudget[1] = script_number(KIND, line, "budget");
        budget->heapUsage[1] = script_number(KIND, line, "usage");
    }
}

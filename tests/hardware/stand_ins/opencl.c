/* libOpenCL.so.1, with two platforms, of which the first is empty.
 *
 *     opencl vendor=WORD type=cl_device_type total= [pci=] [unified=1] name= */
#include "script.h"

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_ext.h>
#include <string.h>

static const char KIND[] = "opencl";

cl_int clGetPlatformIDs(cl_uint num_entries, cl_platform_id *platforms, cl_uint *num_platforms)
{
    *num_platforms = 2;
    for (size_t i = 0; i < 2 && i < num_entries; i++) {
        platforms[i] = handle_of(i);
    }
    return CL_SUCCESS;
}

cl_int clGetDeviceIDs(cl_platform_id platform, cl_device_type device_type, cl_uint num_entries,
                      cl_device_id *devices, cl_uint *num_devices)
{
    *num_devices = 0;
    for (size_t i = 0; line_of(platform) == 1 && i < script_count(KIND); i++) {
        if (script_number(KIND, i, "type") & device_type) {
            devices[(*num_devices)++] = handle_of(i);
        }
    }
    return *num_devices ? CL_SUCCESS : CL_DEVICE_NOT_FOUND;
}

static cl_int answer(void *out, size_t room, const void *value, size_t size)
{
    if (room < size) {
        return CL_INVALID_VALUE;
    }
    memcpy(out, value, size);
    return CL_SUCCESS;
}

#define ANSWER(type, ...) answer(out, room, &(type){__VA_ARGS__}, sizeof(type))

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info what, size_t room, void *out,
                       size_t *size)
{
    size_t line = line_of(device);
    Address at = script_address(KIND, line);
    Text text = script_text(KIND, line, what == CL_DEVICE_NAME ? "name" : "vendor");
    switch (what) {
    case CL_DEVICE_NAME:
    case CL_DEVICE_VENDOR:
        return answer(out, room, text.text, strlen(text.text) + 1);
    case CL_DRIVER_VERSION:
        return answer(out, room, "3.0.1", sizeof "3.0.1");
    case CL_DEVICE_AVAILABLE:
        return ANSWER(cl_bool, CL_TRUE);
    case CL_DEVICE_HOST_UNIFIED_MEMORY:
        return ANSWER(cl_bool, script_number(KIND, line, "unified") != 0);
    case CL_DEVICE_GLOBAL_MEM_SIZE:
        return ANSWER(cl_ulong, script_number(KIND, line, "total"));
    case CL_DEVICE_PCI_BUS_INFO_KHR:
        return script_text(KIND, line, "pci").text[0]
                   ? ANSWER(cl_device_pci_bus_info_khr, at.domain, at.bus, at.slot, at.function)
                   : CL_INVALID_VALUE;
    default:
        return CL_INVALID_VALUE;
    }
}

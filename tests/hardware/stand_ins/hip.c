/* libamdhip64.so, after hip_runtime_api.h. It has no function that would create a context.
 *
 *     hip pci= total= name= */
#include "script.h"

#include <stdio.h>

static const char KIND[] = "hip";
typedef enum { hipSuccess = 0, hipErrorNoDevice = 100 } hipError_t;
typedef int hipDevice_t;

hipError_t hipGetDeviceCount(int *count)
{
    *count = (int)script_count(KIND);
    return *count ? hipSuccess : hipErrorNoDevice;
}

hipError_t hipDeviceGetName(char *name, int len, hipDevice_t device)
{
    snprintf(name, len, "%s", script_text(KIND, device, "name").text);
    return hipSuccess;
}

hipError_t hipDeviceGetPCIBusId(char *pciBusId, int len, int device)
{
    snprintf(pciBusId, len, "%s", script_text(KIND, device, "pci").text);
    return hipSuccess;
}

hipError_t hipDeviceTotalMem(size_t *bytes, hipDevice_t device)
{
    *bytes = script_number(KIND, device, "total");
    return hipSuccess;
}

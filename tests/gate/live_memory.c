/* Makes the NVML stand-in report what the CUDA stand-in has taken. */
#include "card.h"
#include "script.h"

#include <nvml.h>

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    memory->total = script_number("nvml", line_of(device), "total");
    memory->free = card_free_bytes(line_of(device));
    memory->used = memory->total - memory->free;
    return NVML_SUCCESS;
}

/* libneuralnetworks.so, after NeuralNetworks.h.
 *
 *     nnapi type=DeviceTypeCode */
#include "script.h"

typedef struct ANeuralNetworksDevice ANeuralNetworksDevice;

int ANeuralNetworks_getDeviceCount(uint32_t *numDevices)
{
    *numDevices = script_count("nnapi");
    return 0;
}

int ANeuralNetworks_getDevice(uint32_t devIndex, ANeuralNetworksDevice **device)
{
    *device = handle_of(devIndex);
    return 0;
}

int ANeuralNetworksDevice_getType(const ANeuralNetworksDevice *device, int32_t *type)
{
    *type = (int32_t)script_number("nnapi", line_of(device), "type");
    return 0;
}

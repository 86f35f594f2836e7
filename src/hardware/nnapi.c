/* Android's Neural Networks API. The declarations follow NeuralNetworks.h. */
#include "hardware/library.h"
#include "hardware/probes.h"

enum { SUCCESS = 0, TYPE_GPU = 3, TYPE_ACCELERATOR = 4 };

RuntimeSet nnapi_runtimes(void)
{
    struct {
        int (*ANeuralNetworks_getDeviceCount)(uint32_t *count);
        int (*ANeuralNetworks_getDevice)(uint32_t index, void **device);
        int (*ANeuralNetworksDevice_getType)(const void *device, int32_t *type);
    } api = {0};
    const Symbol symbols[] = {
        SYMBOL(api, ANeuralNetworks_getDeviceCount),
        SYMBOL(api, ANeuralNetworks_getDevice),
        SYMBOL(api, ANeuralNetworksDevice_getType),
        {0},
    };
    uint32_t count = 0;
    if (!library_bind((const char *[]){"libneuralnetworks.so", NULL}, symbols) ||
        api.ANeuralNetworks_getDeviceCount(&count) != SUCCESS) {
        return 0;
    }
    /* Every phone lists a reference device, which is its CPU. */
    for (uint32_t i = 0; i < count; i++) {
        void *device = NULL;
        int32_t type = 0;
        if (api.ANeuralNetworks_getDevice(i, &device) == SUCCESS &&
            api.ANeuralNetworksDevice_getType(device, &type) == SUCCESS &&
            (type == TYPE_GPU || type == TYPE_ACCELERATOR)) {
            return RUNTIME_BIT(NNAPI);
        }
    }
    return 0;
}

/* Qualcomm's Hexagon processor. The declarations follow version 2 of QnnInterface.h. */
#include "hardware/library.h"
#include "hardware/probes.h"

enum { SUCCESS = 0, API_MAJOR = 2 };

typedef uint64_t (*Create)(void *logger, const void **options, void **handle);
typedef uint64_t (*Free)(void *handle);
typedef void (*Unused)(void);

typedef struct {
    uint32_t backend_id;
    const char *name;
    struct {
        uint32_t major, minor, patch;
    } core_version, backend_version;
    Unused property_functions[1];
    Create create_backend;
    Unused other_backend_functions[6];
    Free free_backend;
    Unused context_graph_and_other_functions[31];
    Create create_device;
    Unused other_device_functions[2];
    Free free_device;
} Provider;

/* An app ships the library to every phone, so only opening the device proves that there is one. */
static bool opens_device(const Provider *provider)
{
    void *backend = NULL;
    void *device = NULL;
    if (provider->core_version.major != API_MAJOR || !provider->create_backend ||
        !provider->free_backend || !provider->create_device || !provider->free_device ||
        provider->create_backend(NULL, NULL, &backend) != SUCCESS) {
        return false;
    }
    bool opened = provider->create_device(NULL, NULL, &device) == SUCCESS;
    if (opened) {
        provider->free_device(device);
    }
    provider->free_backend(backend);
    return opened;
}

RuntimeSet qnn_runtimes(void)
{
    struct {
        uint64_t (*QnnInterface_getProviders)(const Provider ***providers, uint32_t *count);
    } api = {0};
    const Provider **providers = NULL;
    uint32_t count = 0;
    if (!library_bind((const char *[]){"libQnnHtp.so", NULL},
                      (Symbol[]){SYMBOL(api, QnnInterface_getProviders), {0}}) ||
        api.QnnInterface_getProviders(&providers, &count) != SUCCESS) {
        return 0;
    }
    for (uint32_t i = 0; i < count; i++) {
        if (opens_device(providers[i])) {
            return RUNTIME_BIT(QNN);
        }
    }
    return 0;
}

/* libQnnHtp.so, after QnnInterface.h. Its backend always opens; its device only with a line.
 *
 *     qnn
 *
 * The handles are heap blocks, so the address sanitizer sees one that is not given back. */
#include "script.h"

#include <stdlib.h>

typedef uint64_t Qnn_ErrorHandle_t;
typedef void (*Function)(void);

/* Places in the table of version 2. */
enum { BACKEND_CREATE = 1, BACKEND_FREE = 8, DEVICE_CREATE = 40, DEVICE_FREE = 43, SLOTS = 67 };

typedef struct {
    uint32_t backendId;
    const char *providerName;
    uint32_t coreApiVersion[3];
    uint32_t backendApiVersion[3];
    Function table[SLOTS];
} QnnInterface_t;

static Qnn_ErrorHandle_t create_backend(void *logger, const void **config, void **backend)
{
    *backend = malloc(1);
    return 0;
}

static Qnn_ErrorHandle_t create_device(void *logger, const void **config, void **device)
{
    *device = script_count("qnn") ? malloc(1) : NULL;
    return *device == NULL;
}

static Qnn_ErrorHandle_t free_handle(void *handle)
{
    free(handle);
    return 0;
}

Qnn_ErrorHandle_t QnnInterface_getProviders(const QnnInterface_t ***providerList,
                                            uint32_t *numProviders)
{
    static const QnnInterface_t OLD = {.coreApiVersion = {1, 0, 0}};
    static const QnnInterface_t CURRENT = {
        .coreApiVersion = {2, 27, 0},
        .table = {[BACKEND_CREATE] = (Function)create_backend,
                  [BACKEND_FREE] = (Function)free_handle,
                  [DEVICE_CREATE] = (Function)create_device,
                  [DEVICE_FREE] = (Function)free_handle},
    };
    static const QnnInterface_t *providers[] = {&OLD, &CURRENT};
    *providerList = providers;
    *numProviders = 2;
    return 0;
}

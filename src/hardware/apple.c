/* Metal and Core ML, in plain C through the Objective-C runtime. */
#include "hardware/library.h"
#include "hardware/probes.h"

#include <string.h>

typedef void *Object;

static struct {
    void (*objc_msgSend)(void); /* It must be called as the method's own type. */
    void *(*sel_registerName)(const char *name);
    Object (*objc_getClass)(const char *name);
    void *(*objc_autoreleasePoolPush)(void);
    void (*objc_autoreleasePoolPop)(void *pool);
} objc;

#define SEND(result, object, method) \
    ((result (*)(Object, void *))objc.objc_msgSend)(object, objc.sel_registerName(method))
#define SEND_WITH(result, object, method, type, argument)                                        \
    ((result (*)(Object, void *, type))objc.objc_msgSend)(object, objc.sel_registerName(method), \
                                                          argument)

static bool bind_runtime(Kernel kernel)
{
    static const Symbol SYMBOLS[] = {
        SYMBOL(objc, objc_msgSend),
        SYMBOL(objc, sel_registerName),
        SYMBOL(objc, objc_getClass),
        SYMBOL(objc, objc_autoreleasePoolPush),
        SYMBOL(objc, objc_autoreleasePoolPop),
        {0},
    };
    const char *files[] = {kernel_path(kernel, "/usr/lib", "libobjc.A.dylib"), NULL};
    return library_bind(files, SYMBOLS);
}

/* Calls a framework's function that takes nothing. Gives nil if this system lacks it. */
static Object call(Kernel kernel, const char *framework, const char *name)
{
    Object (*function)(void) = NULL;
    const char *files[] = {kernel_path(kernel, "/System/Library/Frameworks", framework), NULL};
    return library_bind(files, (Symbol[]){{name, (void *)&function}, {0}}) ? function() : NULL;
}

static Object item_of(Object array, size_t index)
{
    return SEND_WITH(Object, array, "objectAtIndex:", size_t, index);
}

static void add_device(Object metal, Devices *devices)
{
    static const char M_SERIES[] = "Apple M";
    Device device = {.runtimes = RUNTIME_BIT(METAL), .is_measured = true};
    SET_TEXT(device.name, "%s", SEND(const char *, SEND(Object, metal, "name"), "UTF8String"));
    device.vendor = vendor_from_name(device.name);
    if (strncmp(device.name, M_SERIES, strlen(M_SERIES)) == 0) {
        device.apple_generation = (uint32_t)number_or(device.name + strlen(M_SERIES), 0);
    }
    device.integrated = SEND(bool, metal, "hasUnifiedMemory");
    /* The share of memory that the system lets the GPU keep: some two thirds, or three quarters. */
    device.total_bytes = SEND(uint64_t, metal, "recommendedMaxWorkingSetSize");
    device.free_bytes = remaining(device.total_bytes, SEND(size_t, metal, "currentAllocatedSize"));
    devices_add(devices, &device);
}

void metal_list(Kernel kernel, Devices *devices)
{
    static const char METAL[] = "Metal.framework/Metal";
    if (!bind_runtime(kernel)) {
        return;
    }
    void *pool = objc.objc_autoreleasePoolPush();
    /* A Mac has no default device for a program without windows, and iOS before 18 has no list. */
    Object all = call(kernel, METAL, "MTLCopyAllDevices");
    Object only = all ? NULL : call(kernel, METAL, "MTLCreateSystemDefaultDevice");
    for (size_t i = 0; i < SEND(size_t, all, "count"); i++) {
        add_device(item_of(all, i), devices);
    }
    if (only) {
        add_device(only, devices);
    }
    SEND(void, all ? all : only, "release");
    objc.objc_autoreleasePoolPop(pool);
}

RuntimeSet coreml_runtimes(Kernel kernel, const Devices *metal_devices)
{
    if (!bind_runtime(kernel)) {
        return 0;
    }
    RuntimeSet runtimes = 0;
    void *pool = objc.objc_autoreleasePoolPush();
    Object all = call(kernel, "CoreML.framework/CoreML", "MLAllComputeDevices");
    Object engine = objc.objc_getClass("MLNeuralEngineComputeDevice");
    for (size_t i = 0; i < SEND(size_t, all, "count"); i++) {
        bool is_engine = SEND_WITH(bool, item_of(all, i), "isKindOfClass:", Object, engine);
        runtimes |= RUNTIME_BIT(COREML) | (is_engine ? RUNTIME_BIT(ANE) : 0);
    }
    /* There is no list before macOS 14 and iOS 17, but every M chip has a Neural Engine. */
    if (!all && metal_devices->count && objc.objc_getClass("MLModel")) {
        bool is_m_series = metal_devices->items[0].apple_generation > 0;
        runtimes = RUNTIME_BIT(COREML) | (is_m_series ? RUNTIME_BIT(ANE) : 0);
    }
    objc.objc_autoreleasePoolPop(pool);
    return runtimes;
}

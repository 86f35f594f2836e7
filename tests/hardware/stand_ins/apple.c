/* The Objective-C runtime, Metal and Core ML in one library.
 *
 *     metal working_set= allocated= [unified=1] name=
 *     coreml class=NAME    one of Core ML's compute devices
 *     old-system           neither framework can list its devices
 *
 * objc_msgSend() takes and gives integers, which is how all the methods here are called. */
#include "script.h"

#include <stdlib.h>
#include <string.h>

typedef enum { METAL_LIST = 1, METAL_DEVICE, METAL_NAME, COREML_LIST, COREML_DEVICE } Class;
enum { LINES = 16 };

static int open_pools;

static void *object(Class class, size_t line)
{
    if (!open_pools) {
        abort(); /* On the real system, it would leak. */
    }
    return handle_of(((size_t)class * LINES) + line);
}

void *objc_autoreleasePoolPush(void)
{
    open_pools++;
    return &open_pools;
}

void objc_autoreleasePoolPop(void *pool)
{
    open_pools--;
}

const void *sel_registerName(const char *name)
{
    return name;
}

const void *objc_getClass(const char *name)
{
    return name;
}

void *MTLCopyAllDevices(void)
{
    return script_count("old-system") ? NULL : object(METAL_LIST, 0);
}

void *MTLCreateSystemDefaultDevice(void)
{
    return script_count("metal") ? object(METAL_DEVICE, 0) : NULL;
}

void *MLAllComputeDevices(void)
{
    return script_count("old-system") ? NULL : object(COREML_LIST, 0);
}

uintptr_t objc_msgSend(const void *self, const char *selector, const void *argument)
{
    if (!self || strcmp(selector, "release") == 0) {
        return 0;
    }
    static Text name;
    Class class = (Class)(line_of(self) / LINES);
    size_t line = line_of(self) % LINES;
#define METHOD(owner, wanted, result)                        \
    if (class == (owner) && strcmp(selector, wanted) == 0) { \
        return (uintptr_t)(result);                          \
    }
    METHOD(METAL_LIST, "count", script_count("metal"))
    METHOD(METAL_LIST, "objectAtIndex:", object(METAL_DEVICE, (size_t)argument))
    METHOD(METAL_DEVICE, "name", object(METAL_NAME, line))
    METHOD(METAL_DEVICE, "hasUnifiedMemory", script_number("metal", line, "unified"))
    METHOD(METAL_DEVICE, "recommendedMaxWorkingSetSize",
           script_number("metal", line, "working_set"))
    METHOD(METAL_DEVICE, "currentAllocatedSize", script_number("metal", line, "allocated"))
    METHOD(METAL_NAME, "UTF8String", (name = script_text("metal", line, "name"), name.text))
    METHOD(COREML_LIST, "count", script_count("coreml"))
    METHOD(COREML_LIST, "objectAtIndex:", object(COREML_DEVICE, (size_t)argument))
    METHOD(COREML_DEVICE,
           "isKindOfClass:", strcmp(argument, script_text("coreml", line, "class").text) == 0)
    abort(); /* An unrecognised selector. */
}

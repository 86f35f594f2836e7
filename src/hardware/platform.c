#include "hardware/host.h"

#ifdef __APPLE__
#include <TargetConditionals.h>
#endif

berth_v1_Platform host_platform(void)
{
#if defined(__EMSCRIPTEN__)
    return berth_v1_PLATFORM_WEB;
#elif defined(__ANDROID__)
    return berth_v1_PLATFORM_ANDROID;
#elif defined(__linux__)
    return berth_v1_PLATFORM_LINUX;
#elif defined(__APPLE__)
    return TARGET_OS_IPHONE ? berth_v1_PLATFORM_IOS : berth_v1_PLATFORM_MACOS;
#elif defined(_WIN32)
    return berth_v1_PLATFORM_WINDOWS;
#else
    return berth_v1_PLATFORM_UNSPECIFIED;
#endif
}

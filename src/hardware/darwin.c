#include "hardware/host.h"

#ifdef __APPLE__
#include <mach/mach.h>
#include <sys/sysctl.h>

uint32_t darwin_number(const char *sysctl)
{
    uint32_t value = 0;
    size_t size = sizeof value;
    return sysctlbyname(sysctl, &value, &size, NULL, 0) == 0 ? value : 0;
}

/* libuv counts only untouched pages, of which a Mac keeps very few. */
uint64_t darwin_available_memory(void)
{
    vm_statistics64_data_t pages = {0};
    mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
    mach_port_t host = mach_host_self();
    host_statistics64(host, HOST_VM_INFO64, (host_info64_t)&pages, &count);
    mach_port_deallocate(mach_task_self(), host);
    /* Speculative pages count both as free and as backed by files. */
    uint64_t untouched = remaining(pages.free_count, pages.speculative_count);
    return (untouched + pages.external_page_count + pages.purgeable_count) * vm_kernel_page_size;
}
#endif

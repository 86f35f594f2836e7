#include "hardware/cgroup.h"

#include "base/files.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

static const uint64_t UNLIMITED = UINT64_MAX;

typedef struct {
    const char *folder; /* NULL past the top. */
    size_t mount_size;  /* How much of `folder` is the mount point. */
    bool is_v1;
} Group;

/* Lines are "ID:CONTROLLERS:PATH". Version 2 names no controllers, and has those that no
 * version 1 hierarchy took. */
static const char *own_path(Kernel kernel, const char *controller, bool *is_v1)
{
    const char *unified = NULL;
    for (char *lines = kernel_text(kernel, "/proc/self", "cgroup"); lines;) {
        char *line = strsep(&lines, "\n");
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line && has_word(controllers, controller)) {
            *is_v1 = true;
            return line;
        }
        if (line && !*controllers) {
            unified = line;
        }
    }
    return unified;
}

/* A container mounts only its own part of the tree, which starts at `mounted`. */
static const char *path_below(const char *path, const char *mounted)
{
    size_t size = strcmp(mounted, "/") == 0 ? 0 : strlen(mounted);
    bool is_below = strncmp(path, mounted, size) == 0 && path[size] == '/' && path[size + 1];
    return is_below && !strstr(path, "/..") ? path + size : "";
}

static Group own_group(Kernel kernel, const char *controller)
{
    Group group = {0};
    const char *path = own_path(kernel, controller, &group.is_v1);
    for (char *lines = path ? kernel_text(kernel, "/proc/self", "mountinfo") : NULL; lines;) {
        const char *line = strsep(&lines, "\n");
        const char *type = strstr(line, group.is_v1 ? " - cgroup " : " - cgroup2 ");
        char mounted[1024];
        char mount_point[1024];
        /* The last match wins, since a later mount covers an earlier one. */
        if (type && (!group.is_v1 || has_word(type, controller)) &&
            sscanf(line, "%*s %*s %*s %1023s %1023s", mounted, mount_point) == 2) {
            const char *below = path_below(path, mounted);
            group.folder = berth_text_format(kernel.arena, "%s%s", mount_point, below).data;
            group.mount_size = strlen(mount_point);
        }
    }
    return group;
}

static void go_up(Kernel kernel, Group *group)
{
    bool is_top = strlen(group->folder) <= group->mount_size;
    group->folder = is_top ? NULL : path_parent(kernel.arena, group->folder);
}

static uint64_t quota_of(Kernel kernel, Group group)
{
    uint64_t quota = 0;
    uint64_t period = 0;
    if (group.is_v1) {
        quota = kernel_number(kernel, group.folder, "cpu.cfs_quota_us", 0);
        period = kernel_number(kernel, group.folder, "cpu.cfs_period_us", 0);
    } else {
        char *rest = kernel_text(kernel, group.folder, "cpu.max");
        quota = number_or(strsep(&rest, " "), 0);
        period = rest ? number_or(rest, 0) : 0;
    }
    return quota && period ? ((quota - 1) / period) + 1 : UNLIMITED;
}

uint64_t cgroup_cpu_quota(Kernel kernel)
{
    uint64_t least = UNLIMITED;
    for (Group group = own_group(kernel, "cpu"); group.folder; go_up(kernel, &group)) {
        uint64_t quota = quota_of(kernel, group);
        least = MIN(least, quota);
    }
    return least;
}

typedef struct {
    const char *limit;
    const char *used;
    const char *page_cache[2]; /* Keys of memory.stat. Neither counts tmpfs, which stays put. */
} MemoryFiles;

static const MemoryFiles V1 = {
    "memory.limit_in_bytes", "memory.usage_in_bytes", {"total_active_file", "total_inactive_file"}};
static const MemoryFiles V2 = {"memory.max", "memory.current", {"active_file", "inactive_file"}};

void cgroup_limit_memory(Kernel kernel, uint64_t *total, uint64_t *available)
{
    for (Group group = own_group(kernel, "memory"); group.folder; go_up(kernel, &group)) {
        const MemoryFiles *files = group.is_v1 ? &V1 : &V2;
        const char *statistics = kernel_text(kernel, group.folder, "memory.stat");
        uint64_t limit = kernel_number(kernel, group.folder, files->limit, UNLIMITED);
        /* Version 1 tells of groups above the mount. Version 2 throttles past memory.high. */
        const char *second = group.is_v1
                                 ? value_of(statistics, "hierarchical_memory_limit", kernel.arena)
                                 : kernel_text(kernel, group.folder, "memory.high");
        limit = MIN(limit, number_or(second, UNLIMITED));

        uint64_t used = kernel_number(kernel, group.folder, files->used, 0);
        for (size_t i = 0; i < COUNT_OF(files->page_cache); i++) {
            const char *cached = value_of(statistics, files->page_cache[i], kernel.arena);
            used = remaining(used, number_or(cached, 0));
        }
        *total = MIN(*total, limit);
        *available = MIN(*available, remaining(limit, used));
    }
}

#include "machine.h"

#include "base/files.h"
#include "base/schema.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static Kernel machine;
static berth_v1_Platform platform_run;
static Survey *current;

int machine_create(void **state)
{
    machine.arena = upb_Arena_New();
    machine.root = mkdtemp((char *)path_join(machine.arena, P_tmpdir, "berth-machine-XXXXXX"));
    assert_non_null(machine.root);
    platform_run = berth_v1_PLATFORM_LINUX;
    clearenv();
    setenv("STAND_IN_DEVICES", kernel_path(machine, "", "script"), 1);
    put_file("/proc", "meminfo", "MemTotal: 16384 kB\nMemFree: 1024 kB\nMemAvailable: 8192 kB\n");
    return 0;
}

int machine_destroy(void **state)
{
    if (current) {
        survey_free(current);
        current = NULL;
    }
    berth_error error;
    bool removed = folder_remove(machine.root, &error);
    upb_Arena_Free(machine.arena);
    return !removed;
}

void machine_runs(berth_v1_Platform platform)
{
    platform_run = platform;
}

static const char *make_room(const char *folder, const char *name)
{
    berth_error error;
    const char *path = kernel_path(machine, folder, name);
    assert_true(folder_make(path_parent(machine.arena, path), &error));
    unlink(path);
    return path;
}

void put_file(const char *folder, const char *name, const char *text)
{
    FILE *file = fopen(make_room(folder, name), "w");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

void put_link(const char *folder, const char *name, const char *target)
{
    assert_int_equal(symlink(target, make_room(folder, name)), 0);
}

const char *put_pci(const char *address, const char *class, const char *vendor, const char *driver)
{
    const char *folder = path_join(machine.arena, "/sys/bus/pci/devices", address);
    put_file(folder, "class", class);
    put_file(folder, "vendor", vendor);
    if (driver) {
        put_link(folder, "driver", path_join(machine.arena, "../../../bus/pci/drivers", driver));
    }
    return folder;
}

void put_script(const char *lines)
{
    put_file("", "script", lines);
}

const berth_v1_HardwareProfile *survey(void)
{
    if (!current) {
        current = survey_new(machine.root, platform_run);
    }
    return survey_take(current, machine.arena);
}

const berth_v1_Gpu *gpu_at(size_t index)
{
    size_t count = 0;
    const berth_v1_Gpu *const *gpus = berth_v1_HardwareProfile_gpus(survey(), &count);
    assert_true(index < count);
    return gpus[index];
}

static void add_runtimes(berth_buffer *out, const int32_t *runtimes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        berth_buffer_format(out, "%s%s", i ? " " : "", WORD(Runtime, runtimes[i]));
    }
}

static void add_gpu(berth_buffer *out, const berth_v1_Gpu *gpu)
{
    berth_buffer_format(out, " | %.*s %.*s [", BERTH_TEXT_ARGS(berth_v1_Gpu_id(gpu)),
                        BERTH_TEXT_ARGS(berth_v1_Gpu_name(gpu)));
    size_t count = 0;
    const int32_t *runtimes = berth_v1_Gpu_runtimes(gpu, &count);
    add_runtimes(out, runtimes, count);
    berth_buffer_format(out, "] %" PRIu64 "/%" PRIu64 "%s%s%s%s",
                        berth_v1_Memory_free_bytes(berth_v1_Gpu_memory(gpu)),
                        berth_v1_Memory_total_bytes(berth_v1_Gpu_memory(gpu)),
                        berth_v1_Gpu_free_is_estimate(gpu) ? " estimate" : "",
                        berth_v1_Gpu_integrated(gpu) ? " integrated" : "",
                        berth_v1_Gpu_software(gpu) ? " software" : "",
                        berth_v1_Gpu_problem(gpu).size ? " problem" : "");
}

const char *summary(void)
{
    const berth_v1_HardwareProfile *profile = survey();
    berth_buffer out = {0};
    size_t count = 0;
    const int32_t *runtimes = berth_v1_HardwareProfile_runtimes(profile, &count);
    add_runtimes(&out, runtimes, count);
    const berth_v1_Gpu *const *gpus = berth_v1_HardwareProfile_gpus(profile, &count);
    for (size_t i = 0; i < count; i++) {
        add_gpu(&out, gpus[i]);
    }
    const char *text = berth_text_copy(machine.arena, berth_text(out.data)).data;
    berth_buffer_free(&out);
    return text;
}

void assert_problem(size_t gpu, const char *part)
{
    const char *problem = berth_text_copy(machine.arena, berth_v1_Gpu_problem(gpu_at(gpu))).data;
    if (!strstr(problem, part)) {
        fail_msg("'%s' lacks '%s'", problem, part);
    }
}

bool is_loaded(const char *library)
{
    return dlopen(library, RTLD_LAZY | RTLD_NOLOAD) != NULL;
}

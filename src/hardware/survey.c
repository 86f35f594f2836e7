/* Memory, cores, the bus, NVML and Metal are read at every survey. Vulkan, HIP, OpenCL and the
 * neural runtimes load large drivers, so their census is taken once, and again only when a card
 * comes, goes or fails. */
#include "hardware/survey.h"

#include "base/log.h"
#include "hardware/host.h"

#include <stdlib.h>
#include <string.h>

struct Survey {
    const char *root;
    berth_v1_Platform platform;
    upb_Arena *arena;
    berth_v1_Cpu *cpu;
    bool has_warned;
    Nvml nvml;
    berth_buffer signs; /* As they were at the last census. */
    bool has_census;
    RuntimeSet neural;
    Devices vulkan;
    Devices compute; /* By HIP and OpenCL. */
};

Survey *survey_new(const char *root, berth_v1_Platform platform)
{
    Survey *survey = BERTH_NEW(Survey);
    survey->root = root;
    survey->platform = platform;
    survey->arena = upb_Arena_New();
    survey->cpu = berth_v1_Cpu_new(survey->arena);
    cpu_identify((Kernel){root, survey->arena}, survey->cpu);
    return survey;
}

void survey_free(Survey *survey)
{
    berth_buffer_free(&survey->signs);
    upb_Arena_Free(survey->arena);
    free(survey);
}

/* Every sign of a GPU: the cards so far and their state, the files of those that are not on the
 * bus, and drivers that the user chose. With none there is no census, since loading Mesa to hear
 * the same takes a hundred times as long as all the rest. */
static void describe_signs(Kernel kernel, const Devices *devices, berth_buffer *signs)
{
    static const char *const NODES[] = {"dri/renderD128", "dxg",   "kfd",      "kgsl-3d0",
                                        "mali0",          "nvmap", "nvidiactl"};
    static const char *const VARIABLES[] = {"VK_DRIVER_FILES", "VK_ADD_DRIVER_FILES",
                                            "VK_ICD_FILENAMES", "OCL_ICD_FILENAMES"};
    for (size_t i = 0; i < devices->count; i++) {
        const Device *card = &devices->items[i];
        berth_buffer_format(signs, "%s %s", card->address, card->runtimes ? "" : card->problem);
    }
    for (size_t i = 0; i < COUNT_OF(NODES); i++) {
        if (kernel_has(kernel, "/dev", NODES[i])) {
            berth_buffer_add_text(signs, NODES[i]);
        }
    }
    for (size_t i = 0; i < COUNT_OF(VARIABLES); i++) {
        if (getenv(VARIABLES[i])) {
            berth_buffer_add_text(signs, VARIABLES[i]);
        }
    }
}

static void take_census(Survey *survey)
{
    survey->vulkan.count = survey->compute.count = 0;
    if (survey->platform == berth_v1_PLATFORM_ANDROID) {
        /* Its drivers talk to system services, which a forked child cannot. */
        vulkan_list(&survey->vulkan);
        opencl_list(&survey->compute);
        survey->neural = qnn_runtimes() | nnapi_runtimes();
    } else if (survey->signs.size) {
        list_isolated(vulkan_list, "Vulkan", &survey->vulkan);
        list_isolated(hip_list, "HIP", &survey->compute);
        list_isolated(opencl_list, "OpenCL", &survey->compute);
    }
    survey->has_census = true;
}

static bool is_hidden(const Survey *survey, Devices *devices, const Device *sighting)
{
    return sighting->vendor == berth_v1_GPU_VENDOR_NVIDIA && survey->nvml.hides_the_rest &&
           !devices_find(devices, sighting);
}

static void merge_all(const Survey *survey, Devices *devices, const Devices *seen, bool is_fresh)
{
    for (size_t i = 0; i < seen->count; i++) {
        Device sighting = seen->items[i];
        sighting.is_measured &= is_fresh;
        if (!is_hidden(survey, devices, &sighting)) {
            devices_merge(devices, &sighting);
        }
    }
}

/* Vulkan stays loaded in this process only for a card whose free memory nothing else tells. */
static bool needs_vulkan_budget(const Survey *survey, Devices *devices)
{
    for (size_t i = 0; i < survey->vulkan.count; i++) {
        const Device *sighting = &survey->vulkan.items[i];
        const Device *known = devices_find(devices, sighting);
        if (sighting->is_measured && !sighting->integrated && !sighting->software &&
            !(known && known->is_measured) && !is_hidden(survey, devices, sighting)) {
            return true;
        }
    }
    return false;
}

static void list_on_linux(Survey *survey, Kernel kernel, Devices *devices)
{
    Devices *seen = BERTH_NEW(Devices);
    nvml_list(&survey->nvml, devices);
    pci_list(kernel, &survey->nvml, seen);
    merge_all(survey, devices, seen, true);

    berth_buffer signs = {0};
    describe_signs(kernel, devices, &signs);
    bool is_same = berth_text_is(berth_text(signs.data), survey->signs.data);
    berth_buffer_free(&survey->signs);
    survey->signs = signs;
    if (!survey->has_census || !is_same) {
        take_census(survey);
    }

    if (needs_vulkan_budget(survey, devices)) {
        seen->count = 0;
        vulkan_watch(seen);
        merge_all(survey, devices, seen, true);
    } else {
        merge_all(survey, devices, &survey->vulkan, false);
    }
    merge_all(survey, devices, &survey->compute, false);
    free(seen);
}

static RuntimeSet add_accelerators(Survey *survey, Kernel kernel, berth_v1_HardwareProfile *profile)
{
    if (survey->platform == berth_v1_PLATFORM_WEB) {
        return web_runtimes();
    }
    Devices *devices = BERTH_NEW(Devices);
    if (survey->platform == berth_v1_PLATFORM_MACOS || survey->platform == berth_v1_PLATFORM_IOS) {
        metal_list(kernel, devices);
        if (!survey->has_census) {
            survey->neural = coreml_runtimes(kernel, devices);
            survey->has_census = true;
        }
    } else {
        list_on_linux(survey, kernel, devices);
    }
    RuntimeSet runtimes = survey->neural | devices_report(devices, profile, kernel.arena);
    free(devices);
    return runtimes;
}

static bool is_forced_to_cpu(Survey *survey)
{
    const char *forced = getenv("BERTH_FORCE_RUNTIME");
    bool is_cpu = forced && strcmp(forced, "cpu") == 0;
    if (forced && *forced && !is_cpu && !survey->has_warned) {
        log_warning("BERTH_FORCE_RUNTIME=%s is ignored: its only value is 'cpu'", forced);
        survey->has_warned = true;
    }
    return is_cpu;
}

berth_v1_HardwareProfile *survey_take(Survey *survey, upb_Arena *arena)
{
    Kernel kernel = {survey->root, arena};
    berth_v1_HardwareProfile *profile = berth_v1_HardwareProfile_new(arena);
    berth_v1_HardwareProfile_set_platform(profile, survey->platform);
    berth_v1_Cpu *cpu = BERTH_CLONE(Cpu, survey->cpu, arena);
    cpu_count(kernel, cpu);
    berth_v1_HardwareProfile_set_cpu(profile, cpu);
    memory_measure(kernel, berth_v1_HardwareProfile_mutable_memory(profile, arena));

    RuntimeSet runtimes = RUNTIME_BIT(CPU);
    if (is_forced_to_cpu(survey)) {
        berth_v1_HardwareProfile_set_forced_cpu(profile, true);
    } else {
        runtimes |= add_accelerators(survey, kernel, profile);
    }
    while (runtimes) {
        berth_v1_HardwareProfile_add_runtimes(profile, runtimes_take(&runtimes), arena);
    }
    return profile;
}

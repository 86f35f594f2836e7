#include "hardware/host.h"

#include <stdio.h>
#include <string.h>
#include <uv.h>

/* The kernel lists only what it has enabled, which CPUID alone does not tell. */
static const struct {
    const char *name;
    const char *linux_flag;
    const char *darwin_sysctl;
} FEATURES[] = {
    {"sse4_2", "sse4_2", "hw.optional.sse4_2"},
    {"avx", "avx", "hw.optional.avx1_0"},
    {"avx2", "avx2", "hw.optional.avx2_0"},
    {"fma", "fma", "hw.optional.fma"},
    {"f16c", "f16c", "hw.optional.f16c"},
    {"bmi2", "bmi2", "hw.optional.bmi2"},
    {"avx_vnni", "avx_vnni", ""},
    {"avx512f", "avx512f", "hw.optional.avx512f"},
    {"avx512bw", "avx512bw", "hw.optional.avx512bw"},
    {"avx512_vbmi", "avx512vbmi", "hw.optional.avx512vbmi"},
    {"avx512_vnni", "avx512_vnni", ""},
    {"avx512_bf16", "avx512_bf16", ""},
    {"amx_int8", "amx_int8", ""},
    {"amx_bf16", "amx_bf16", ""},
    {"neon", "asimd", "hw.optional.neon"},
    {"fp16", "asimdhp", "hw.optional.arm.FEAT_FP16"},
    {"dotprod", "asimddp", "hw.optional.arm.FEAT_DotProd"},
    {"i8mm", "i8mm", "hw.optional.arm.FEAT_I8MM"},
    {"bf16", "bf16", "hw.optional.arm.FEAT_BF16"},
    {"sve", "sve", ""},
    {"sve2", "sve2", ""},
    {"sme", "sme", "hw.optional.arm.FEAT_SME"},
};

/* By x86's vendor string or Arm's implementer code. */
static const struct {
    const char *code;
    const char *name;
} VENDORS[] = {
    {"GenuineIntel", "Intel"}, {"AuthenticAMD", "AMD"}, {"0x41", "Arm"},   {"0x48", "HiSilicon"},
    {"0x4e", "NVIDIA"},        {"0x51", "Qualcomm"},    {"0x61", "Apple"}, {"0xc0", "Ampere"},
};

static const char *vendor_of(const char *info, const char *name, upb_Arena *arena)
{
    const char *code = value_of(info, "vendor_id", arena);
    code = *code ? code : value_of(info, "CPU implementer", arena);
    for (size_t i = 0; i < COUNT_OF(VENDORS); i++) {
        if (*code ? strcmp(code, VENDORS[i].code) == 0 : strstr(name, VENDORS[i].name) == name) {
            return VENDORS[i].name;
        }
    }
    return code;
}

/* On Arm and Darwin. libuv knows Arm's part numbers. */
static const char *name_from_libuv(upb_Arena *arena)
{
    uv_cpu_info_t *cpus = NULL;
    int count = 0;
    if (uv_cpu_info(&cpus, &count) != 0) {
        return "";
    }
    const char *name = berth_text_copy(arena, berth_text(count ? cpus[0].model : "")).data;
    uv_free_cpu_info(cpus, count);
    return name;
}

static bool has_feature(const char *flags, size_t feature)
{
#ifdef __APPLE__
    if (!*flags) {
        return darwin_number(FEATURES[feature].darwin_sysctl) != 0;
    }
#endif
    return has_word(flags, FEATURES[feature].linux_flag);
}

void cpu_identify(Kernel kernel, berth_v1_Cpu *cpu)
{
    upb_Arena *arena = kernel.arena;
    /* The first processor is enough, and the whole file takes milliseconds on a large machine. */
    char info[8192] = "";
    FILE *file = fopen(kernel_path(kernel, "/proc", "cpuinfo"), "re");
    if (file) {
        info[fread(info, 1, sizeof info - 1, file)] = '\0';
        fclose(file);
    }

    const char *name = value_of(info, "model name", arena);
    name = *name ? name : name_from_libuv(arena);
    berth_v1_Cpu_set_name(cpu, berth_text_mend(arena, berth_text(name)));
    berth_v1_Cpu_set_vendor(cpu, berth_text_mend(arena, berth_text(vendor_of(info, name, arena))));

    uv_utsname_t system;
    uv_os_uname(&system);
    const char *architecture = strcmp(system.machine, "arm64") == 0 ? "aarch64" : system.machine;
    berth_v1_Cpu_set_architecture(cpu, berth_text_copy(arena, berth_text(architecture)));

    const char *flags = value_of(info, "flags", arena);
    flags = *flags ? flags : value_of(info, "Features", arena);
    for (size_t i = 0; i < COUNT_OF(FEATURES); i++) {
        if (has_feature(flags, i)) {
            berth_v1_Cpu_add_features(cpu, berth_text(FEATURES[i].name), arena);
        }
    }
}

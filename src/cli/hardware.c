#include "hardware/hardware.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/output.h"

static void print_host(const berth_v1_HardwareProfile *profile, upb_Arena *arena)
{
    const berth_v1_Cpu *cpu = berth_v1_HardwareProfile_cpu(profile);
    const berth_v1_Memory *memory = berth_v1_HardwareProfile_memory(profile);
    uint32_t cores = berth_v1_Cpu_cores(cpu);
    uint32_t threads = berth_v1_Cpu_threads(cpu);
    size_t feature_count = 0;
    const upb_StringView *features = berth_v1_Cpu_features(cpu, &feature_count);
    size_t runtime_count = 0;
    const int32_t *runtimes = berth_v1_HardwareProfile_runtimes(profile, &runtime_count);

    print_line("Platform  %s, %.*s", WORD(Platform, berth_v1_HardwareProfile_platform(profile)),
               BERTH_TEXT_ARGS(berth_v1_Cpu_architecture(cpu)));
    print_line("CPU       %.*s, %u core%s, %u thread%s", BERTH_TEXT_ARGS(berth_v1_Cpu_name(cpu)),
               cores, cores == 1 ? "" : "s", threads, threads == 1 ? "" : "s");
    print_line("Features  %s", feature_count ? join_texts(features, feature_count, arena) : "none");
    print_line("Memory    %s free of %s", size_text(berth_v1_Memory_free_bytes(memory)).text,
               size_text(berth_v1_Memory_total_bytes(memory)).text);
    print_line("Runtimes  %s", join_runtimes(runtimes, runtime_count, arena));
}

static void add_row(Table *table, size_t number, const berth_v1_Gpu *gpu, upb_Arena *arena)
{
    const berth_v1_Memory *memory = berth_v1_Gpu_memory(gpu);
    uint64_t total = berth_v1_Memory_total_bytes(memory);
    bool knows_free = total && !berth_v1_Gpu_free_is_estimate(gpu);
    size_t runtime_count = 0;
    const int32_t *runtimes = berth_v1_Gpu_runtimes(gpu, &runtime_count);
    const char *kind = berth_v1_Gpu_software(gpu)     ? " (software)"
                       : berth_v1_Gpu_integrated(gpu) ? " (integrated)"
                                                      : "";
    table_cell(table, "%zu", number);
    table_cell(table, "%.*s%s", BERTH_TEXT_ARGS(berth_v1_Gpu_name(gpu)), kind);
    table_cell(table, "%s", knows_free ? size_text(berth_v1_Memory_free_bytes(memory)).text : "?");
    table_cell(table, "%s", total ? size_text(total).text : "?");
    table_cell(table, "%s", runtime_count ? join_runtimes(runtimes, runtime_count, arena) : "none");
    table_cell(table, "%.*s", BERTH_TEXT_ARGS(berth_v1_Gpu_id(gpu)));
    table_cell(table, "%.*s", BERTH_TEXT_ARGS(berth_v1_Gpu_driver_version(gpu)));
}

static void print_gpus(const berth_v1_HardwareProfile *profile, upb_Arena *arena)
{
    size_t count = 0;
    const berth_v1_Gpu *const *gpus = berth_v1_HardwareProfile_gpus(profile, &count);
    if (!count) {
        bool is_forced = berth_v1_HardwareProfile_forced_cpu(profile);
        print_line("GPUs      %s", is_forced ? "hidden by BERTH_FORCE_RUNTIME=cpu" : "none");
        return;
    }
    print_line("%s", "");
    Table table = table_with(
        (const char *[]){"GPU", "NAME", "FREE", "TOTAL", "RUNTIMES", "ID", "DRIVER", NULL});
    for (size_t i = 0; i < count; i++) {
        add_row(&table, i, gpus[i], arena);
    }
    table_print(&table);
    for (size_t i = 0; i < count; i++) {
        upb_StringView problem = berth_v1_Gpu_problem(gpus[i]);
        if (problem.size) {
            print_line("GPU %zu cannot be used: %.*s", i, BERTH_TEXT_ARGS(problem));
        }
    }
}

static bool run(Invocation *invocation)
{
    const berth_v1_HardwareProfile *profile = hardware_profile(false, invocation->arena);
    if (flag_value(invocation, "json")) {
        PRINT_JSON(HardwareProfile, profile);
    } else {
        print_host(profile, invocation->arena);
        print_gpus(profile, invocation->arena);
    }
    return true;
}

const Command HARDWARE_COMMAND = {
    .name = "hardware",
    .operands = "",
    .summary = "Show the CPU, memory and GPUs, with what is free now",
    .flags = (const Flag[]){FLAG_JSON, {0}},
    .run = run,
};

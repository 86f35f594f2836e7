#include "fit/gate_private.h"

#include "base/list.h"

#include <sys/param.h>

static const int32_t BACKEND_ORDER[] = {berth_v1_RUNTIME_METAL, berth_v1_RUNTIME_CUDA,
                                        berth_v1_RUNTIME_VULKAN, berth_v1_RUNTIME_HIP};

static bool lists(const int32_t *runtimes, size_t count, int32_t runtime)
{
    for (size_t i = 0; i < count; i++) {
        if (runtimes[i] == runtime) {
            return true;
        }
    }
    return false;
}

static bool gpu_has(const berth_v1_Gpu *gpu, int32_t runtime)
{
    size_t count = 0;
    const int32_t *runtimes = berth_v1_Gpu_runtimes(gpu, &count);
    return lists(runtimes, count, runtime);
}

static bool engine_declares(const Gate *gate, int32_t runtime)
{
    size_t count = 0;
    const int32_t *runtimes = berth_v1_Capabilities_runtimes(
        berth_v1_EngineInfo_capabilities(gate->input->engine), &count);
    return lists(runtimes, count, runtime);
}

/* Integrated graphics are welcome where they work, but nobody counts on them; Apple's aside. */
static bool is_expected(const berth_v1_Gpu *gpu)
{
    return !berth_v1_Gpu_integrated(gpu) || berth_v1_Gpu_vendor(gpu) == berth_v1_GPU_VENDOR_APPLE;
}

static bool is_chosen(const Gate *gate, size_t position)
{
    size_t count = 0;
    const uint32_t *chosen = berth_v1_ModelSettings_gpus(gate->input->settings, &count);
    return !count || lists((const int32_t *)chosen, count, (int32_t)position);
}

/* The GPUs that count, as targets with no device yet. */
static Targets list_gpus(const Gate *gate)
{
    Targets all = {0};
    Amounts totals = amounts_total(gate->input->hardware);
    size_t count = 0;
    const berth_v1_Gpu *const *gpus = berth_v1_HardwareProfile_gpus(gate->input->hardware, &count);
    for (size_t i = 0; i < MIN(count, MOST_GPUS); i++) {
        /* With its driver down, a card cannot tell its size. */
        uint64_t total = totals.bytes[FIRST_GPU_POOL + i];
        bool too_small = total && total < SMALLEST_GPU && !gate->input->described;
        if (berth_v1_Gpu_software(gpus[i]) || too_small) {
            continue;
        }
        all.expected |= is_expected(gpus[i]);
        if (is_chosen(gate, i)) {
            size_t at = all.count++;
            const uint64_t *room = gate->input->free_at_most.bytes;
            for (; at && room[all.items[at - 1].pool] < room[FIRST_GPU_POOL + i]; at--) {
                all.items[at] = all.items[at - 1];
            }
            all.items[at] = (Target){.gpu = gpus[i], .pool = FIRST_GPU_POOL + i};
        }
    }
    return all;
}

/* An engine that cannot tell a device's address is taken to mean the one GPU left for it. */
static upb_StringView find_device(const Gate *gate, const berth_v1_Gpu *gpu, int32_t runtime,
                                  const Targets *taken)
{
    const berth_v1_EngineCheck *check = berth_v1_EngineInfo_check(gate->input->engine);
    size_t count = 0;
    const berth_v1_EngineDevice *const *devices =
        check ? berth_v1_EngineCheck_devices(check, &count) : NULL;
    for (size_t i = 0; i < count && gpu_has(gpu, runtime); i++) {
        upb_StringView name = berth_v1_EngineDevice_name(devices[i]);
        upb_StringView id = berth_v1_EngineDevice_gpu_id(devices[i]);
        bool matches = berth_v1_EngineDevice_runtime(devices[i]) == runtime &&
                       (!id.size || upb_StringView_IsEqual(id, berth_v1_Gpu_id(gpu)));
        for (size_t j = 0; j < taken->count; j++) {
            matches &= !upb_StringView_IsEqual(taken->items[j].device, name);
        }
        if (matches) {
            return name;
        }
    }
    return berth_text("");
}

/* An integrated GPU never stands in for a card that is there but out of reach. */
static bool is_wanted(const Targets *all, const berth_v1_Gpu *gpu)
{
    for (size_t i = 0; i < all->count; i++) {
        if (is_expected(all->items[i].gpu)) {
            return is_expected(gpu);
        }
    }
    return true;
}

static bool is_mac(const Gate *gate)
{
    return berth_v1_HardwareProfile_platform(gate->input->hardware) == berth_v1_PLATFORM_MACOS;
}

static Targets reach(const Gate *gate, const Targets *all, int32_t runtime)
{
    Targets found = {.runtime = runtime, .reachable = true, .expected = all->expected};
    for (size_t i = 0; i < all->count && is_mac(gate) == (runtime == berth_v1_RUNTIME_METAL); i++) {
        Target target = all->items[i];
        target.device = find_device(gate, target.gpu, runtime, &found);
        if (target.device.size && is_wanted(all, target.gpu)) {
            found.items[found.count++] = target;
        }
    }
    return found;
}

static int32_t natural_runtime(const Gate *gate, const berth_v1_Gpu *gpu)
{
    if (is_mac(gate)) {
        return berth_v1_RUNTIME_METAL;
    }
    for (size_t i = 0; i < COUNT_OF(BACKEND_ORDER); i++) {
        if (gpu_has(gpu, BACKEND_ORDER[i])) {
            return BACKEND_ORDER[i];
        }
    }
    return berth_v1_Gpu_vendor(gpu) == berth_v1_GPU_VENDOR_NVIDIA ? berth_v1_RUNTIME_CUDA
                                                                  : berth_v1_RUNTIME_VULKAN;
}

static berth_v1_Reason *find_obstacle(const Gate *gate, const berth_v1_Gpu *gpu, int32_t needed)
{
    upb_StringView name = berth_v1_Gpu_name(gpu);
    upb_StringView engine = berth_v1_EngineInfo_name(gate->input->engine);
    if (berth_v1_Gpu_problem(gpu).size) {
        return reason_new(gate->arena, "no_gpu_backend", "%.*s cannot be used: %.*s",
                          BERTH_TEXT_ARGS(name), BERTH_TEXT_ARGS(berth_v1_Gpu_problem(gpu)));
    }
    if (engine_declares(gate, needed)) {
        return reason_new(gate->arena, "no_gpu_backend",
                          "the %s backend of engine %.*s does not see %.*s; check the driver, then "
                          "restart Berth with --verbose to read the backend's log",
                          WORD(Runtime, needed), BERTH_TEXT_ARGS(engine), BERTH_TEXT_ARGS(name));
    }
    int32_t other = 0;
    for (size_t i = 0; i < COUNT_OF(BACKEND_ORDER); i++) {
        other = engine_declares(gate, BACKEND_ORDER[i]) ? BACKEND_ORDER[i] : other;
    }
    return reason_new(gate->arena, other ? "wrong_backend_for_platform" : "no_gpu_backend",
                      "%.*s needs the %s backend, but engine %.*s was built with %s; rebuild with "
                      "'make build BACKEND=%s'",
                      BERTH_TEXT_ARGS(name), WORD(Runtime, needed), BERTH_TEXT_ARGS(engine),
                      other ? WORD(Runtime, other) : "no GPU backend", WORD(Runtime, needed));
}

static berth_v1_Reason *no_gpu(const Gate *gate, const Targets *all)
{
    size_t chosen = 0;
    berth_v1_ModelSettings_gpus(gate->input->settings, &chosen);
    const char *why = "this machine has no GPU";
    if (berth_v1_HardwareProfile_forced_cpu(gate->input->hardware)) {
        why = "BERTH_FORCE_RUNTIME=cpu hides every GPU";
    } else if (chosen && all->expected) {
        why = "the setting 'gpus' names a GPU that is not there; 'berth hardware' numbers them "
              "from 0";
    }
    return reason_new(gate->arena, "no_gpu_backend", "%s", why);
}

void targets_find(Gate *gate)
{
    Targets all = list_gpus(gate);
    size_t count = 0;
    const uint32_t *chosen = berth_v1_ModelSettings_gpus(gate->input->settings, &count);
    for (size_t i = 0; i < count; i++) {
        bool is_there = false;
        for (size_t j = 0; j < all.count; j++) {
            is_there |= all.items[j].pool == FIRST_GPU_POOL + chosen[i];
        }
        all.count = is_there ? all.count : 0;
    }
    for (size_t i = 0; i <= COUNT_OF(BACKEND_ORDER) && !gate->input->described; i++) {
        gate->targets =
            reach(gate, &all, i ? BACKEND_ORDER[i - 1] : gate->input->preferred_runtime);
        if (gate->targets.count) {
            return;
        }
    }
    /* Out of reach or only described, the cards can still be planned for. */
    Targets *targets = &gate->targets;
    *targets = (Targets){.reachable = gate->input->described, .expected = all.expected};
    for (size_t i = 0; i < all.count; i++) {
        Target target = all.items[i];
        if (!is_wanted(&all, target.gpu)) {
            continue;
        }
        if (!targets->runtime) {
            targets->runtime = natural_runtime(gate, target.gpu);
            targets->obstacle =
                targets->reachable ? NULL : find_obstacle(gate, target.gpu, targets->runtime);
        }
        if (amounts_total(gate->input->hardware).bytes[target.pool]) {
            target.device = berth_text_format(gate->arena, "%s%zu", WORD(Runtime, targets->runtime),
                                              target.pool - FIRST_GPU_POOL);
            targets->items[targets->count++] = target;
        }
    }
    if (!targets->runtime) {
        targets->reachable = false;
        targets->obstacle = no_gpu(gate, &all);
    }
}

berth_v1_HardwareProfile *described_hardware(const berth_v1_HardwareProfile *real,
                                             const uint64_t *sizes, size_t count, int32_t runtime,
                                             upb_Arena *arena)
{
    bool mac = runtime == berth_v1_RUNTIME_METAL;
    berth_v1_HardwareProfile *hardware = BERTH_CLONE(HardwareProfile, real, arena);
    berth_v1_HardwareProfile_set_platform(hardware,
                                          mac ? berth_v1_PLATFORM_MACOS : berth_v1_PLATFORM_LINUX);
    berth_v1_HardwareProfile_clear_gpus(hardware);
    berth_v1_HardwareProfile_set_forced_cpu(hardware, false);
    berth_v1_Memory *memory = berth_v1_HardwareProfile_mutable_memory(hardware, arena);
    berth_v1_Memory_set_free_bytes(memory, berth_v1_Memory_total_bytes(memory));
    for (size_t i = 0; i < count; i++) {
        berth_v1_Gpu *gpu = berth_v1_HardwareProfile_add_gpus(hardware, arena);
        berth_v1_Gpu_set_name(gpu, berth_text("the described card"));
        berth_v1_Gpu_add_runtimes(gpu, runtime, arena);
        memory = berth_v1_Gpu_mutable_memory(gpu, arena);
        berth_v1_Memory_set_total_bytes(memory, sizes[i]);
        berth_v1_Memory_set_free_bytes(memory, sizes[i]);
    }
    return hardware;
}

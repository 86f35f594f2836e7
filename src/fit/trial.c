#include "fit/gate_private.h"

#include "base/text.h"

#include <sys/param.h>

static berth_v1_LoadOptions *options_for(const Gate *gate, const Layout *layout)
{
    const berth_v1_ModelSettings *settings = gate->input->settings;
    const berth_v1_Cpu *cpu = berth_v1_HardwareProfile_cpu(gate->input->hardware);
    uint32_t threads = berth_v1_ModelSettings_threads(settings);
    berth_v1_LoadOptions *options = berth_v1_LoadOptions_new(gate->arena);
    berth_v1_LoadOptions_set_context(options, MIN(layout->context, layout->cache_tokens));
    berth_v1_LoadOptions_set_cache_tokens(options, layout->cache_tokens);
    berth_v1_LoadOptions_set_cache_type(options, layout->cache_type);
    berth_v1_LoadOptions_set_parallel(options, berth_v1_ModelSettings_parallel(settings));
    berth_v1_LoadOptions_set_threads(options, threads || !cpu ? threads : berth_v1_Cpu_cores(cpu));
    berth_v1_LoadOptions_set_chat_template(options, berth_v1_ModelSettings_template(settings));
    berth_v1_LoadOptions_set_speculate(options, berth_v1_ModelSettings_speculate(settings));
    if (gate->input->draft) {
        berth_v1_LoadOptions_set_draft(options, (berth_v1_Model *)gate->input->draft);
    }
    size_t count = 0;
    const upb_StringView *adapters = berth_v1_ModelSettings_adapters(settings, &count);
    for (size_t i = 0; i < count; i++) {
        berth_v1_LoadOptions_add_adapters(options, adapters[i], gate->arena);
    }
    for (size_t i = 0; i < layout->gpus; i++) {
        berth_v1_LoadOptions_add_devices(options, target_of(gate, layout, i)->device, gate->arena);
        berth_v1_LoadOptions_add_shares(options, layout->gpus > 1 ? layout->shares[i] : 1,
                                        gate->arena);
    }
    if (layout->gpus) {
        berth_v1_LoadOptions_set_experts_in_ram(options, layout->experts_in_ram);
    }
    if (layout->gpus && layout->is_split) {
        berth_v1_LoadOptions_set_gpu_layers(options, layout->gpu_layers);
    }
    if (layout->gpus && (gate->input->described || !gate->targets.reachable)) {
        berth_v1_LoadOptions_set_described_runtime(options, gate->targets.runtime);
    }
    return options;
}

/* For an engine with no dry run: the files, a quarter as much again, and a runtime's overhead. */
static berth_v1_MemoryPlan *estimate(const Gate *gate, const Layout *layout)
{
    uint64_t size = berth_v1_Model_size_bytes(gate->input->model) / MAX(layout->gpus, 1);
    berth_v1_MemoryPlan *plan = berth_v1_MemoryPlan_new(gate->arena);
    berth_v1_MemoryPlan_set_estimate(plan, true);
    for (size_t i = 0; i < MAX(layout->gpus, 1); i++) {
        berth_v1_DeviceMemory *memory = berth_v1_MemoryPlan_add_devices(plan, gate->arena);
        berth_v1_DeviceMemory_set_device(memory, layout->gpus ? target_of(gate, layout, i)->device
                                                              : berth_text("cpu"));
        berth_v1_DeviceMemory_set_weights_bytes(memory, size);
        berth_v1_DeviceMemory_set_compute_bytes(memory, size / 4);
        berth_v1_DeviceMemory_set_overhead_bytes(memory, layout->gpus ? 768 * MIB : 64 * MIB);
    }
    return plan;
}

static void charge(Footprint *footprint, size_t pool, const berth_v1_DeviceMemory *memory,
                   uint64_t total)
{
    footprint->peak.bytes[pool] += total;
    footprint->reserved.bytes[pool] += total - berth_v1_DeviceMemory_elastic_bytes(memory);
    footprint->unseen.bytes[pool] += berth_v1_DeviceMemory_unseen_bytes(memory);
}

#define ADD_UP(part)                                                                  \
    total += berth_v1_DeviceMemory_##part(devices[i]);                                \
    berth_v1_MemoryPlan_set_##part(plan, (i ? berth_v1_MemoryPlan_##part(plan) : 0) + \
                                             berth_v1_DeviceMemory_##part(devices[i]));

/* Also fills in the plan's sums. */
static Footprint add_up(const Gate *gate, berth_v1_MemoryPlan *plan)
{
    Footprint footprint = {0};
    footprint.peak.bytes[SYSTEM_POOL] = berth_v1_MemoryPlan_host_bytes(plan);
    footprint.reserved = footprint.peak;
    footprint.unseen.bytes[SYSTEM_POOL] = berth_v1_MemoryPlan_host_unseen_bytes(plan);
    uint64_t sum = 0;
    size_t count = 0;
    const berth_v1_DeviceMemory *const *devices = berth_v1_MemoryPlan_devices(plan, &count);
    for (size_t i = 0; i < count; i++) {
        uint64_t total = 0;
        ADD_UP(weights_bytes)
        ADD_UP(cache_bytes)
        ADD_UP(compute_bytes)
        ADD_UP(overhead_bytes)
        sum += total;
        bool in_system_memory = true;
        for (size_t j = 0; j < gate->targets.count; j++) {
            const Target *target = &gate->targets.items[j];
            if (upb_StringView_IsEqual(target->device, berth_v1_DeviceMemory_device(devices[i]))) {
                charge(&footprint, target->pool, devices[i], total);
                in_system_memory = berth_v1_Gpu_integrated(target->gpu);
            }
        }
        if (in_system_memory) {
            charge(&footprint, SYSTEM_POOL, devices[i], total);
        }
    }
    berth_v1_MemoryPlan_set_total_bytes(plan, sum);
    return footprint;
}

Trial trial_run(Gate *gate, Layout layout)
{
    Trial trial = {.layout = layout, .options = options_for(gate, &layout)};
    if (gate->missing || gate->failure) {
        return trial;
    }
    const berth_v1_Reply *reply = gate->input->find_plan(gate->input->plans, trial.options);
    const berth_v1_Error *error = reply ? berth_v1_Reply_error(reply) : NULL;
    if (!reply) {
        gate->missing = trial.options;
    } else if (error && berth_v1_Error_code(error) != berth_v1_ERROR_CODE_UNSUPPORTED) {
        gate->failure = error;
    } else {
        trial.plan = berth_v1_Reply_has_plan(reply)
                         ? BERTH_CLONE(MemoryPlan, berth_v1_Reply_plan(reply), gate->arena)
                         : estimate(gate, &layout);
        trial.footprint = add_up(gate, trial.plan);
    }
    return trial;
}

bool trial_fits(const Trial *trial, const Amounts *budget)
{
    return trial->plan && amounts_slack(budget, &trial->footprint.peak) >= 0;
}

bool trial_can_run(const Gate *gate, const Trial *trial)
{
    return trial_fits(trial, &gate->input->free_at_most);
}

uint64_t trial_shortage(const Gate *gate, const Trial *trial)
{
    Amounts lacking = amounts_minus(trial->footprint.peak, &gate->input->free_at_most);
    uint64_t sum = 0;
    for (size_t pool = 0; pool < POOLS; pool++) {
        sum += lacking.bytes[pool];
    }
    return sum;
}

size_t trial_unsupported(const Trial *trial)
{
    size_t count = 0;
    if (trial->plan) {
        berth_v1_MemoryPlan_unsupported_operations(trial->plan, &count);
    }
    return count;
}

/* Finds the largest value of `*knob`, a field of `*layout`, that fits. Memory is nearly linear in
 * it, so guesses by proportion take about four dry runs; halving takes over if they stall. */
static Trial search(Gate *gate, Layout *layout, uint32_t *knob, uint32_t low, uint32_t high,
                    uint32_t step, const Amounts *budget)
{
    *knob = high;
    Trial over = trial_run(gate, *layout);
    if (trial_fits(&over, budget) || low >= high) {
        return over;
    }
    *knob = low;
    Trial under = trial_run(gate, *layout);
    for (int round = 0; trial_fits(&under, budget) && over.plan; round++) {
        uint32_t first = (low / step + 1) * step;
        if (first >= high) {
            break;
        }
        double part = round < 4 ? 1 : 0.5;
        for (size_t pool = 0; pool < POOLS && round < 4; pool++) {
            double from = (double)under.footprint.peak.bytes[pool];
            double to = (double)over.footprint.peak.bytes[pool];
            double most = (double)budget->bytes[pool];
            part = to > most ? MIN(part, (most - from) / (to - from)) : part;
        }
        uint32_t guess = MIN(low + (uint32_t)(part * (high - low)), high - 1);
        *knob = MAX(first, guess / step * step);
        Trial trial = trial_run(gate, *layout);
        if (trial_fits(&trial, budget)) {
            under = trial;
            low = *knob;
        } else {
            over = trial;
            high = *knob;
        }
    }
    return under;
}

Trial trial_largest_cache(Gate *gate, Layout layout, uint32_t least, uint32_t most,
                          const Amounts *budget)
{
    return search(gate, &layout, &layout.cache_tokens, least, most, TOKEN_STEP, budget);
}

Trial trial_most_layers(Gate *gate, Layout layout, const Amounts *budget)
{
    Amounts gpus_only = *budget;
    gpus_only.bytes[SYSTEM_POOL] = INT64_MAX;
    layout.is_split = true;
    return search(gate, &layout, &layout.gpu_layers, 1,
                  MAX(berth_v1_ModelInfo_layers(gate->info), 1), 1, &gpus_only);
}

static uint64_t weights_on(const berth_v1_MemoryPlan *plan, upb_StringView device)
{
    size_t count = 0;
    const berth_v1_DeviceMemory *const *devices = berth_v1_MemoryPlan_devices(plan, &count);
    for (size_t i = 0; i < count; i++) {
        if (upb_StringView_IsEqual(berth_v1_DeviceMemory_device(devices[i]), device)) {
            return berth_v1_DeviceMemory_weights_bytes(devices[i]);
        }
    }
    return 0;
}

bool plan_was_kept(const berth_v1_MemoryPlan *plan, const berth_v1_MemoryPlan *loaded,
                   berth_error *error)
{
    size_t count = 0;
    const berth_v1_DeviceMemory *const *devices = berth_v1_MemoryPlan_devices(plan, &count);
    for (size_t i = 0; i < count && loaded; i++) {
        upb_StringView device = berth_v1_DeviceMemory_device(devices[i]);
        uint64_t planned = berth_v1_DeviceMemory_weights_bytes(devices[i]);
        uint64_t found = weights_on(loaded, device);
        /* Less than any one layer. An estimate promises only that the device is used. */
        uint64_t least = berth_v1_MemoryPlan_estimate(plan) ? 1 : planned - (planned / 256);
        if (planned && found < least && !berth_text_is(device, "cpu")) {
            return BERTH_FAIL(error, ENGINE_FAILED,
                              "the plan put %s of weights on %.*s, but the engine put %s there",
                              size_text(planned).text, BERTH_TEXT_ARGS(device),
                              size_text(found).text);
        }
    }
    return true;
}

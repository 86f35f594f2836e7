#include "grid/capabilities.h"

#include "fit/gate.h"

#include <sys/param.h>

static const uint64_t LEAST_OFFERED = 2ULL << 30;
static const double MESH_SECONDS = 0.010;

/* By what the engine found on this machine, which may be less than it was built for. */
static bool can_use(const berth_v1_EngineInfo *engine, const berth_v1_Gpu *gpu)
{
    const berth_v1_EngineCheck *check = berth_v1_EngineInfo_check(engine);
    size_t device_count = 0;
    size_t count = 0;
    const berth_v1_EngineDevice *const *devices =
        check ? berth_v1_EngineCheck_devices(check, &device_count) : NULL;
    const int32_t *runtimes = berth_v1_Gpu_runtimes(gpu, &count);
    bool is_reached = false;
    for (size_t i = 0; i < device_count; i++) {
        upb_StringView id = berth_v1_EngineDevice_gpu_id(devices[i]);
        for (size_t j = 0; j < count; j++) {
            is_reached |= runtimes[j] == berth_v1_EngineDevice_runtime(devices[i]) &&
                          (!id.size || upb_StringView_IsEqual(id, berth_v1_Gpu_id(gpu)));
        }
    }
    return is_reached && !berth_v1_Gpu_software(gpu) && !berth_v1_Gpu_problem(gpu).size;
}

static const berth_v1_MemoryPool *find_pool(const berth_v1_NodeStatus *status, upb_StringView name)
{
    size_t count = 0;
    const berth_v1_MemoryPool *const *pools = berth_v1_NodeStatus_pools(status, &count);
    for (size_t i = 0; i < count; i++) {
        if (upb_StringView_IsEqual(berth_v1_MemoryPool_name(pools[i]), name)) {
            return pools[i];
        }
    }
    return NULL;
}

/* False if the engine has no GPU to offer. What Berth's own models hold is still Berth's to use. */
static bool sum_gpus(const CapabilityInput *input, const berth_v1_EngineInfo *engine,
                     uint64_t *free_bytes)
{
    size_t count = 0;
    const berth_v1_Gpu *const *gpus = berth_v1_HardwareProfile_gpus(input->hardware, &count);
    bool has_any = false;
    *free_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        const berth_v1_MemoryPool *pool = find_pool(input->status, berth_v1_Gpu_id(gpus[i]));
        uint64_t capacity = pool ? berth_v1_MemoryPool_capacity_bytes(pool) : 0;
        if (capacity >= LEAST_OFFERED && can_use(engine, gpus[i])) {
            has_any = true;
            *free_bytes += capacity - MIN(capacity, berth_v1_MemoryPool_reserved_bytes(pool));
        }
    }
    return has_any;
}

static uint32_t count_leases(const berth_v1_NodeStatus *status, upb_StringView engine)
{
    size_t count = 0;
    const berth_v1_ResidentModel *const *models = berth_v1_NodeStatus_models(status, &count);
    uint32_t leases = 0;
    for (size_t i = 0; i < count; i++) {
        const berth_v1_Placement *placement = berth_v1_ResidentModel_placement(models[i]);
        if (upb_StringView_IsEqual(berth_v1_Placement_engine(placement), engine)) {
            leases += berth_v1_ResidentModel_running(models[i]);
        }
    }
    return leases;
}

void capabilities_derive(const CapabilityInput *input, berth_v1_Announcement *out, upb_Arena *arena)
{
    for (size_t i = 0; i < input->engine_count; i++) {
        const berth_v1_EngineInfo *engine = input->engines[i];
        const berth_v1_Capabilities *can = berth_v1_EngineInfo_capabilities(engine);
        uint64_t free_bytes = 0;
        if (!can || berth_v1_EngineInfo_has_problem(engine) ||
            !(sum_gpus(input, engine, &free_bytes) || input->shares_cpu)) {
            continue;
        }
        upb_StringView name = berth_v1_EngineInfo_name(engine);
        size_t kind_count = 0;
        size_t feature_count = 0;
        const upb_StringView *kinds = berth_v1_Capabilities_kinds(can, &kind_count);
        const upb_StringView *features = berth_v1_Capabilities_features(can, &feature_count);
        for (size_t j = 0; j < kind_count; j++) {
            berth_v1_Capability *capability = berth_v1_Announcement_add_capabilities(out, arena);
            berth_v1_Capability_set_kind(capability, kinds[j]);
            berth_v1_Capability_set_engine(capability, name);
            berth_v1_Capability_set_free_gpu_bytes(capability, free_bytes);
            berth_v1_Capability_set_leases(capability, count_leases(input->status, name));
            berth_v1_Capability_set_latency_class(capability, berth_v1_LATENCY_CLASS_LOCAL);
            for (size_t k = 0; k < feature_count; k++) {
                berth_v1_Capability_add_features(capability, features[k], arena);
            }
        }
    }
}

const char *capabilities_withhold(const CapabilityInput *input, const berth_v1_Placement *placement,
                                  bool shares_cpu)
{
    if (placement_uses_cpu(placement)) {
        return shares_cpu ? NULL
                          : "it would run on the CPU there, which is shared only with --share-cpu, "
                            "or 'device: any' on the model";
    }
    for (size_t i = 0; i < input->engine_count; i++) {
        const berth_v1_EngineInfo *engine = input->engines[i];
        uint64_t free_bytes = 0;
        if (upb_StringView_IsEqual(berth_v1_EngineInfo_name(engine),
                                   berth_v1_Placement_engine(placement)) &&
            !berth_v1_EngineInfo_has_problem(engine) && sum_gpus(input, engine, &free_bytes)) {
            return NULL;
        }
    }
    return "other programs leave under 2 GiB of its GPU";
}

int32_t latency_class_of(bool is_on_this_machine, double round_trip_seconds)
{
    return round_trip_seconds >= MESH_SECONDS ? berth_v1_LATENCY_CLASS_WAN
           : is_on_this_machine               ? berth_v1_LATENCY_CLASS_FAST
                                              : berth_v1_LATENCY_CLASS_MESH;
}

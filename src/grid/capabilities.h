/* What a node offers the others. These are pure functions. */
#pragma once

#include "base/schema.h"

typedef struct {
    const berth_v1_HardwareProfile *hardware;
    const berth_v1_EngineInfo *const *engines;
    size_t engine_count;
    const berth_v1_NodeStatus *status; /* For the leases, and the memory that is Berth's to use. */
    bool shares_cpu;                   /* For any model at all. */
} CapabilityInput;

/* Adds one for each kind of each engine that has a device to offer. They borrow the input's text.
 */
void capabilities_derive(const CapabilityInput *input, berth_v1_Announcement *out,
                         upb_Arena *arena);

/* Why a model that would run so is not for others, or NULL. `shares_cpu` is for that model. */
const char *capabilities_withhold(const CapabilityInput *input, const berth_v1_Placement *placement,
                                  bool shares_cpu);

int32_t latency_class_of(bool is_on_this_machine, double round_trip_seconds);

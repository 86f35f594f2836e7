/* What this machine has. Callable from any thread. */
#pragma once

#include <berth/codec.h>

/* A copy of the profile, in the arena. The first call probes, and so does one with `refresh`;
 * probing blocks, for up to some hundred milliseconds where there are GPUs. */
berth_v1_HardwareProfile *hardware_profile(bool refresh, upb_Arena *arena);

/* System memory alone, read now, with no driver involved. */
void hardware_read_memory(uint64_t *total, uint64_t *free);

/* Pure. */
bool hardware_has_runtime(const berth_v1_HardwareProfile *profile, berth_v1_Runtime runtime);

/* `probing` guards the survey, and `reading` the latest profile, so a slow driver never holds up
 * a caller who wants only the cache. Whoever takes both takes `probing` first. */
#include "hardware/hardware.h"

#include "hardware/host.h"
#include "hardware/survey.h"

#include <pthread.h>

static pthread_mutex_t probing = PTHREAD_MUTEX_INITIALIZER;
static Survey *survey;

static pthread_mutex_t reading = PTHREAD_MUTEX_INITIALIZER;
static berth_buffer latest; /* Encoded. Empty before the first probe. */

static berth_v1_HardwareProfile *copy_latest(upb_Arena *arena)
{
    pthread_mutex_lock(&reading);
    berth_v1_HardwareProfile *copy =
        latest.size ? BERTH_DECODE(HardwareProfile, latest, arena) : NULL;
    pthread_mutex_unlock(&reading);
    return copy;
}

static void probe(void)
{
    upb_Arena *scratch = upb_Arena_New();
    berth_bytes encoded = BERTH_ENCODE(HardwareProfile, survey_take(survey, scratch), scratch);
    pthread_mutex_lock(&reading);
    latest.size = 0;
    berth_buffer_add(&latest, encoded.data, encoded.size);
    pthread_mutex_unlock(&reading);
    upb_Arena_Free(scratch);
}

berth_v1_HardwareProfile *hardware_profile(bool refresh, upb_Arena *arena)
{
    berth_v1_HardwareProfile *cached = refresh ? NULL : copy_latest(arena);
    if (cached) {
        return cached;
    }
    pthread_mutex_lock(&probing);
    bool is_first = !survey;
    if (is_first) {
        survey = survey_new("", host_platform());
    }
    if (is_first || refresh) {
        probe();
    }
    pthread_mutex_unlock(&probing);
    return copy_latest(arena);
}

void hardware_read_memory(uint64_t *total, uint64_t *free)
{
    Kernel kernel = {.root = "", .arena = upb_Arena_New()};
    berth_v1_Memory *memory = berth_v1_Memory_new(kernel.arena);
    memory_measure(kernel, memory);
    *total = berth_v1_Memory_total_bytes(memory);
    *free = berth_v1_Memory_free_bytes(memory);
    upb_Arena_Free(kernel.arena);
}

bool hardware_has_runtime(const berth_v1_HardwareProfile *profile, berth_v1_Runtime runtime)
{
    size_t count = 0;
    const int32_t *runtimes = berth_v1_HardwareProfile_runtimes(profile, &count);
    for (size_t i = 0; i < count; i++) {
        if (runtimes[i] == (int32_t)runtime) {
            return true;
        }
    }
    return false;
}

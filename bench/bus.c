/* Prints the median milliseconds to publish one artifact and deliver it to 1,000 subscribers. */
#include "bus/bus.h"

#include <stdio.h>
#include <stdlib.h>
#include <uv.h>

enum { SUBSCRIBERS = 1000, TICKS = 2001 };

static void ignore(void *owner)
{
}

static bool count(void *deliveries, const berth_v1_Publication *artifact)
{
    *(size_t *)deliveries += berth_v1_Publication_key(artifact).size > 0;
    return true;
}

static int ascending(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

int main(void)
{
    Bus *bus = bus_open(ignore, NULL);
    size_t deliveries = 0;
    for (int i = 0; i < SUBSCRIBERS; i++) {
        berth_v1_Cadence cadence = berth_v1_CADENCE_PERIODIC + (i % 4);
        bool ticks = cadence == berth_v1_CADENCE_PERIODIC || cadence == berth_v1_CADENCE_MIXED;
        bus_follow(bus, i % 3 ? "model/loaded" : "model/*", cadence, ticks, count, &deliveries);
    }
    bus_tick(bus, 0);

    upb_Arena *arena = upb_Arena_New();
    berth_v1_Publication *artifact = berth_v1_Publication_new(arena);
    berth_v1_Publication_set_key(artifact, berth_text("model/loaded"));
    static uint64_t nanoseconds[TICKS];
    for (size_t tick = 0; tick < TICKS; tick++) {
        berth_error error;
        uint64_t start = uv_hrtime();
        bus_publish(bus, artifact, &error);
        bus_tick(bus, tick + 1);
        nanoseconds[tick] = uv_hrtime() - start;
    }
    qsort(nanoseconds, TICKS, sizeof *nanoseconds, ascending);
    uint64_t median = nanoseconds[TICKS / 2];
    printf("%.4f\n", (double)median / 1e6);
    bus_close(bus);
    upb_Arena_Free(arena);
    return deliveries != (size_t)SUBSCRIBERS * TICKS;
}

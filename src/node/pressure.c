#include "node/pressure.h"

#include <sys/param.h>

/* Readings wander by this much with no other program at work. */
static const uint64_t NOISE = 256 * MIB;

berth_v1_Pressure pressure_next(berth_v1_Pressure current, uint64_t total, uint64_t expected,
                                uint64_t free)
{
    berth_v1_Pressure tier = berth_v1_PRESSURE_NORMAL;
    if (free + NOISE >= MIN(expected, total)) {
        return tier;
    }
    /* Each tier starts at half of the one before, and ends a quarter above its start. */
    uint64_t start = MIN(headroom_for(total), expected) / 2;
    for (; tier < berth_v1_PRESSURE_CRITICAL; tier++, start /= 2) {
        if (free >= (current > tier ? start + (start / 4) : start)) {
            break;
        }
    }
    return tier;
}

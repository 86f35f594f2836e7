#include "node/demand.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

enum { MARK_BYTES = sizeof(uint32_t) };

static uint32_t mark_at(upb_StringView label, size_t index)
{
    uint32_t mark = 0;
    memcpy(&mark, label.data + (index * MARK_BYTES), MARK_BYTES);
    return mark;
}

/* A prompt's label holds the mark on which the turn before it ended. */
static size_t find_turn_before(const Demand *demand, upb_StringView label)
{
    for (size_t i = 0; i < demand->count; i++) {
        for (size_t j = 0; j < label.size / MARK_BYTES; j++) {
            if (mark_at(label, j) == demand->visits[i].last_mark) {
                return i;
            }
        }
    }
    return demand->count;
}

double demand_note(Demand *demand, upb_StringView label, uint64_t bytes, double now)
{
    if (label.size < MARK_BYTES) {
        return 0;
    }
    size_t before = find_turn_before(demand, label);
    double gap = before < demand->count ? now - demand->visits[before].at : 0;
    size_t newer = MIN(before, MOST_VISITS - 1);
    memmove(demand->visits + 1, demand->visits, newer * sizeof(Visit));
    demand->visits[0] = (Visit){mark_at(label, (label.size / MARK_BYTES) - 1),
                                (uint32_t)MIN(bytes, UINT32_MAX), now};
    demand->count = MAX(demand->count, newer + 1);
    return gap;
}

/* The longer a conversation has been silent, the more likely it is over. */
double demand_share(const Demand *demand, double cache_bytes, double usual_gap, double now)
{
    if (cache_bytes <= 0 || usual_gap <= 0) {
        return 0;
    }
    double wanted = 0;
    double room = cache_bytes;
    for (size_t i = 0; i < demand->count && room > 0; i++) {
        const Visit *visit = &demand->visits[i];
        wanted += fmin(visit->bytes, room) * usual_gap / (usual_gap + now - visit->at);
        room -= visit->bytes;
    }
    return wanted / cache_bytes;
}

#include "node/node_private.h"

#include <sys/param.h>

berth_v1_Pressure resident_pressure(const Resident *resident)
{
    berth_v1_Pressure worst = berth_v1_PRESSURE_NORMAL;
    for (size_t pool = 0; pool < POOLS; pool++) {
        if (resident->tenant.reserved.bytes[pool]) {
            worst = MAX(worst, resident->node->ledger.pressure[pool]);
        }
    }
    return worst;
}

static void on_report(void *owner, const berth_v1_Reply *reply)
{
    Resident *resident = owner;
    resident_on_reply(resident, reply);
    if (berth_v1_Reply_has_report(reply)) {
        resident->tenant.reserved.bytes[SYSTEM_POOL] =
            resident->footprint.reserved.bytes[SYSTEM_POOL] +
            berth_v1_ModelReport_elastic_bytes(berth_v1_Reply_report(reply));
    }
}

void resident_attend(Resident *resident)
{
    if (resident->tenant.state != STATE(READY) || resident->calls ||
        !runner_is_alive(resident->runner)) {
        return;
    }
    bool pressed = resident_pressure(resident) >= berth_v1_PRESSURE_ELEVATED;
    if (pressed) {
        resident_call(resident, FRAME(TRIM), (berth_bytes){0}, resident_on_reply);
    }
    if (resident->may_have_grown) {
        resident_call(resident, FRAME(REPORT), (berth_bytes){0}, on_report);
    }
    resident->may_have_grown = pressed || resident->running.count;
}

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
    const berth_v1_ModelReport *report = berth_v1_Reply_report(reply);
    size_t count = 0;
    const upb_StringView *labels =
        report ? berth_v1_ModelReport_cache_labels(report, &count) : NULL;
    resident->labels.size = 0;
    for (size_t i = 0; i < count; i++) {
        berth_buffer_add(&resident->labels, labels[i].data, labels[i].size);
    }
    if (report) {
        resident->tenant.reserved.bytes[SYSTEM_POOL] =
            resident->footprint.reserved.bytes[SYSTEM_POOL] +
            berth_v1_ModelReport_elastic_bytes(report);
    }
}

static bool can_be_asked(const Resident *resident)
{
    return resident->tenant.state == STATE(READY) && !resident->calls &&
           runner_is_alive(resident->runner);
}

void resident_inquire(Resident *resident)
{
    if (resident->owes_report && can_be_asked(resident)) {
        resident->owes_report = false;
        resident_call(resident, FRAME(REPORT), (berth_bytes){0}, on_report);
    }
}

void resident_attend(Resident *resident)
{
    if (!can_be_asked(resident)) {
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

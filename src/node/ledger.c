#include "node/ledger.h"

#include "base/log.h"
#include "base/text.h"
#include "hardware/hardware.h"
#include "node/pressure.h"

#include <stdlib.h>
#include <sys/param.h>

enum { READING_INTERVAL_MS = 2000, FRESH_FOR_MS = 250 };

typedef struct {
    uv_work_t work;
    Ledger *ledger;
    uint64_t changes; /* When it began. */
    upb_Arena *arena;
    berth_v1_HardwareProfile *hardware;
} Reading;

static size_t count_pools(const Ledger *ledger)
{
    size_t gpus = 0;
    berth_v1_HardwareProfile_gpus(ledger->hardware, &gpus);
    return FIRST_GPU_POOL + MIN(gpus, MOST_GPUS);
}

static void describe_pool(const Ledger *ledger, size_t pool, const Holdings *holdings,
                          berth_v1_MemoryPool *out, upb_Arena *arena)
{
    const berth_v1_Gpu *const *gpus = berth_v1_HardwareProfile_gpus(ledger->hardware, NULL);
    upb_StringView name =
        pool == SYSTEM_POOL ? berth_text("system") : berth_v1_Gpu_id(gpus[pool - FIRST_GPU_POOL]);
    berth_v1_MemoryPool_set_name(out, berth_text_copy(arena, name));
    berth_v1_Memory *memory = berth_v1_MemoryPool_mutable_memory(out, arena);
    berth_v1_Memory_set_total_bytes(memory, amounts_total(ledger->hardware).bytes[pool]);
    berth_v1_Memory_set_free_bytes(memory, amounts_free(ledger->hardware).bytes[pool]);
    berth_v1_MemoryPool_set_reserved_bytes(out, holdings->reserved.bytes[pool]);
    berth_v1_MemoryPool_set_capacity_bytes(out, ledger->capacity.bytes[pool]);
    berth_v1_MemoryPool_set_pressure(out, ledger->pressure[pool]);
}

void ledger_report(const Ledger *ledger, berth_v1_NodeStatus *status, upb_Arena *arena)
{
    Holdings holdings = ledger->count_holdings(ledger->owner);
    for (size_t pool = 0; pool < count_pools(ledger); pool++) {
        describe_pool(ledger, pool, &holdings, berth_v1_NodeStatus_add_pools(status, arena), arena);
    }
}

static void publish_pressure(Ledger *ledger, size_t pool, const Holdings *holdings, bool is_news)
{
    berth_v1_Publication *artifact = berth_v1_Publication_new(ledger->arena);
    berth_v1_MemoryPool *state = berth_v1_Publication_mutable_pool(artifact, ledger->arena);
    describe_pool(ledger, pool, holdings, state, ledger->arena);
    const char *name = berth_v1_MemoryPool_name(state).data;
    berth_v1_Publication_set_key(artifact,
                                 berth_text_format(ledger->arena, "memory/pressure/%s", name));
    bus_announce(ledger->bus, artifact);
    if (is_news) {
        log_info("memory pressure on %s is %s, with %s free", name,
                 WORD(Pressure, ledger->pressure[pool]),
                 size_text(amounts_free(ledger->hardware).bytes[pool]).text);
    }
}

static void update_pressure(Ledger *ledger, const Holdings *holdings)
{
    Amounts total = amounts_total(ledger->hardware);
    Amounts free = amounts_minus(amounts_free(ledger->hardware), &holdings->unseen);
    Amounts left = amounts_minus(ledger->capacity_at_load, &holdings->reserved);
    berth_v1_Pressure worst = berth_v1_PRESSURE_NORMAL;
    for (size_t pool = 0; pool < count_pools(ledger); pool++) {
        berth_v1_Pressure before = ledger->pressure[pool];
        uint64_t expected = holdings->reserved.bytes[pool] ? left.bytes[pool] : UINT64_MAX;
        ledger->pressure[pool] =
            pressure_next(before, total.bytes[pool], expected, free.bytes[pool]);
        worst = MAX(worst, ledger->pressure[pool]);
        if (ledger->pressure[pool] != before) {
            publish_pressure(ledger, pool, holdings, before != berth_v1_PRESSURE_UNSPECIFIED);
        }
    }
    bus_stretch(ledger->bus, 1U << (worst - berth_v1_PRESSURE_NORMAL));
}

static void enter(Ledger *ledger, const Reading *reading)
{
    if (ledger->arena) {
        upb_Arena_Free(ledger->arena);
    }
    ledger->arena = reading->arena;
    ledger->hardware = reading->hardware;
    Holdings holdings = ledger->count_holdings(ledger->owner);
    if (reading->changes == ledger->changes && !holdings.in_flux) {
        Amounts seen = amounts_minus(holdings.reserved, &holdings.unseen);
        seen.bytes[SYSTEM_POOL] += holdings.yielding;
        Amounts total = amounts_total(ledger->hardware);
        ledger->capacity = amounts_plus(amounts_free(ledger->hardware), &seen);
        for (size_t pool = 0; pool < POOLS; pool++) {
            ledger->capacity.bytes[pool] = MIN(ledger->capacity.bytes[pool], total.bytes[pool]);
        }
        ledger->fresh_until = uv_now(ledger->loop) + FRESH_FOR_MS;
    }
    update_pressure(ledger, &holdings);

    berth_v1_Publication *artifact = berth_v1_Publication_new(ledger->arena);
    berth_v1_Publication_set_key(artifact, berth_text("hardware/profile"));
    berth_v1_Publication_set_hardware(artifact, reading->hardware);
    bus_announce(ledger->bus, artifact);
}

static void probe(uv_work_t *work)
{
    Reading *reading = (Reading *)work;
    reading->hardware = hardware_profile(true, reading->arena);
}

static void on_probed(uv_work_t *work, int status)
{
    Reading *reading = (Reading *)work;
    reading->ledger->measuring = false;
    enter(reading->ledger, reading);
    free(reading);
}

void ledger_measure(Ledger *ledger)
{
    if (!ledger->measuring && ledger->ticker) {
        ledger->measuring = true;
        Reading *reading = BERTH_NEW(Reading);
        *reading =
            (Reading){.ledger = ledger, .changes = ledger->changes, .arena = upb_Arena_New()};
        uv_queue_work(ledger->loop, &reading->work, probe, on_probed);
    }
}

static bool on_tick(void *owner, const berth_v1_Publication *tick)
{
    ledger_measure(owner);
    return true;
}

void ledger_open(Ledger *ledger)
{
    Reading first = {.arena = upb_Arena_New()};
    first.hardware = hardware_profile(false, first.arena);
    enter(ledger, &first);
    ledger->fresh_until = 0;
    ledger->ticker = bus_follow(ledger->bus, NULL, berth_v1_CADENCE_PERIODIC, READING_INTERVAL_MS,
                                on_tick, ledger);
}

void ledger_stop(Ledger *ledger)
{
    bus_unsubscribe(ledger->bus, ledger->ticker);
    ledger->ticker = NULL;
}

void ledger_free(Ledger *ledger)
{
    upb_Arena_Free(ledger->arena);
}

bool ledger_is_fresh(const Ledger *ledger)
{
    return uv_now(ledger->loop) < ledger->fresh_until;
}

void ledger_note_change(Ledger *ledger)
{
    ledger->changes++;
    ledger->fresh_until = 0;
}

void ledger_note_load(Ledger *ledger, const Amounts *reserved)
{
    ledger_note_change(ledger);
    Holdings holdings = ledger->count_holdings(ledger->owner);
    for (size_t pool = 0; pool < POOLS; pool++) {
        if (reserved->bytes[pool]) {
            ledger->capacity_at_load.bytes[pool] = ledger->capacity.bytes[pool];
        }
    }
    update_pressure(ledger, &holdings);
}

/* Keeps account of memory: reads the hardware, works out what other programs leave for Berth, and
 * publishes "hardware/profile" and "memory/pressure/POOL". */
#pragma once

#include "bus/bus.h"
#include "fit/amounts.h"

#include <uv.h>

/* What the node's models hold. */
typedef struct {
    Amounts reserved;
    Amounts unseen;
    uint64_t yielding; /* System memory that any load may have: the caches of unloaded models. */
    bool in_flux;      /* A load or an unload is under way. */
} Holdings;

typedef struct {
    /* The owner sets these. */
    uv_loop_t *loop;
    Bus *bus;
    Holdings (*count_holdings)(void *owner);
    void *owner;

    /* The owner reads these. */
    const berth_v1_HardwareProfile *hardware; /* Until the next reading. */
    Amounts capacity;
    berth_v1_Pressure pressure[POOLS];
    bool measuring;

    upb_Arena *arena;
    Subscriber *ticker;
    Amounts capacity_at_load; /* What has gone from this since is pressure. */
    uint64_t changes;
    uint64_t fresh_until;
} Ledger;

void ledger_open(Ledger *ledger);
/* Readings end, though one may still be under way. */
void ledger_stop(Ledger *ledger);
void ledger_free(Ledger *ledger);

/* Starts a reading, unless one is under way. */
void ledger_measure(Ledger *ledger);
bool ledger_is_fresh(const Ledger *ledger);

/* A load or an unload began or ended, so readings from before say nothing about now. */
void ledger_note_change(Ledger *ledger);
/* The same, for a load that begins and has just been counted in the holdings. */
void ledger_note_load(Ledger *ledger, const Amounts *reserved);

void ledger_report(const Ledger *ledger, berth_v1_NodeStatus *status, upb_Arena *arena);

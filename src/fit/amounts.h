/* Bytes for each pool of memory: the system's, then each GPU's in the profile's order. */
#pragma once

#include "base/schema.h"

enum { SYSTEM_POOL = 0, FIRST_GPU_POOL = 1, MOST_GPUS = 16, POOLS = FIRST_GPU_POOL + MOST_GPUS };

#define MIB (1024ULL * 1024)
#define GIB (1024 * MIB)

typedef struct {
    uint64_t bytes[POOLS];
} Amounts;

Amounts amounts_plus(Amounts a, const Amounts *b);
/* Stops at zero. */
Amounts amounts_minus(Amounts a, const Amounts *b);
/* The least that `budget` has left over, among the pools that `demand` uses. Negative if short. */
int64_t amounts_slack(const Amounts *budget, const Amounts *demand);

Amounts amounts_total(const berth_v1_HardwareProfile *hardware);
Amounts amounts_free(const berth_v1_HardwareProfile *hardware);

/* What a model that picks its own context leaves free, for the desktop and a small second model. */
uint64_t headroom_for(uint64_t total);

/* A plan, by pool. */
typedef struct {
    Amounts peak;     /* With the whole context in use. */
    Amounts reserved; /* The peak, less what is taken only once it is needed. */
    Amounts unseen;   /* The part of `reserved` that readings of free memory do not show. */
} Footprint;

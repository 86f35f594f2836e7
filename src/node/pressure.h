/* How hard other programs press on one pool of memory. Pure. */
#pragma once

#include "fit/amounts.h"

/* `expected` is what would be free if other programs had taken nothing since Berth's last load. A
 * model that fills a card by plan is no pressure: only what has gone since counts. */
berth_v1_Pressure pressure_next(berth_v1_Pressure current, uint64_t total, uint64_t expected,
                                uint64_t free);

/* Progress on standard error: one line that is redrawn on a terminal, and plain lines elsewhere. */
#pragma once

#include "base/progress.h"

#include <stdbool.h>

typedef struct {
    bool is_terminal;
    char step[256];
    uint64_t started_ms;
    uint64_t started_at_byte;
    uint64_t shown_ms;
} Meter;

Progress meter_start(Meter *meter);
/* Call it before anything else is printed. */
void meter_clear(Meter *meter);

/* The versions of the protocol between nodes that this build speaks. A release that changes it goes
 * on speaking the version before, so that a grid can be upgraded one machine at a time. */
#pragma once

#include <stdint.h>

typedef struct {
    uint32_t oldest;
    uint32_t newest;
} Protocols;

Protocols protocols_spoken(void);

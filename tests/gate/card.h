/* The memory of the stand-in's cards, shared by all processes. A card is an `nvml` line of the
 * stand-ins' script, whose `free` is what other programs leave. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MOST_CARDS = 4 };

uint64_t card_free_bytes(size_t card);
/* Negative to give back. False if the card is full. A process's end gives back all that it took. */
bool card_take(size_t card, int64_t bytes);

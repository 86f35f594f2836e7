/* Text that people type and read. */
#pragma once

#include <berth/codec.h>

/* Replaces control characters with '?', so that the text cannot steer a terminal, forge a log
 * line or end a header. */
void text_disarm(char *text, size_t size);

bool text_ends_with(const char *text, const char *suffix);

/* "1.5 GiB". */
typedef struct {
    char text[24];
} SizeText;
SizeText size_text(uint64_t bytes);

/* "512", "64MiB", "1.5 GB". As on a graphics card's box, G and GB mean GiB. */
bool parse_size(const char *text, uint64_t *bytes);
/* "30", "250ms", "5m", "1h". */
bool parse_seconds(const char *text, double *seconds);

/* Finds the likeliest meaning of a mistyped word: offer each candidate, then read `best`, which
 * stays NULL if none was near. */
typedef struct {
    const char *word;
    const char *best;
    size_t distance;
} Nearest;
void nearest_offer(Nearest *nearest, const char *candidate);

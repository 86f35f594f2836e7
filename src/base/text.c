#include "base/text.h"

#include "base/list.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <upb/lex/strtod.h>

void text_disarm(char *text, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = (unsigned char)text[i];
        bool is_c1 = byte == 0xC2 && i + 1 < size && (unsigned char)text[i + 1] < 0xA0;
        if (is_c1) {
            text[i + 1] = '?';
        }
        if (is_c1 || byte < 0x20 || byte == 0x7F) {
            text[i] = '?';
        }
    }
}

bool text_ends_with(const char *text, const char *suffix)
{
    size_t size = strlen(text);
    return size >= strlen(suffix) && strcmp(text + size - strlen(suffix), suffix) == 0;
}

SizeText size_text(uint64_t bytes)
{
    static const char *const UNITS[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < COUNT_OF(UNITS); unit++) {
        amount /= 1024;
    }
    SizeText result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit > 0 && amount < 100, amount,
             UNITS[unit]);
    return result;
}

/* Returns the unit after a number that is not negative, or NULL. */
static const char *parse_amount(const char *text, double *amount)
{
    char *unit = NULL;
    *amount = _upb_NoLocaleStrtod(text, &unit);
    return isdigit((unsigned char)text[0]) && isfinite(*amount) ? unit + strspn(unit, " ") : NULL;
}

bool parse_size(const char *text, uint64_t *bytes)
{
    static const char PREFIXES[] = "kmgt";
    double amount = 0;
    const char *unit = parse_amount(text, &amount);
    if (!unit) {
        return false;
    }
    const char *prefix = *unit ? strchr(PREFIXES, tolower((unsigned char)*unit)) : NULL;
    if (prefix) {
        amount = ldexp(amount, 10 * (int)(prefix - PREFIXES + 1));
        unit += strcasecmp(unit + 1, "ib") == 0 ? 2 : 1;
    }
    if ((*unit && strcasecmp(unit, "b") != 0) || amount >= 0x1p63) {
        return false;
    }
    *bytes = (uint64_t)amount;
    return true;
}

bool parse_seconds(const char *text, double *seconds)
{
    static const struct {
        const char *name;
        double seconds;
    } UNITS[] = {{"", 1}, {"ms", 0.001}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}};
    const char *unit = parse_amount(text, seconds);
    for (size_t i = 0; unit && i < COUNT_OF(UNITS); i++) {
        if (strcmp(unit, UNITS[i].name) == 0) {
            *seconds *= UNITS[i].seconds;
            return *seconds < 1e9;
        }
    }
    return false;
}

enum { LONGEST_WORD = 255 };

static size_t edit_distance(const char *from, const char *to)
{
    size_t size = strlen(to);
    size_t row[LONGEST_WORD + 1];
    for (size_t j = 0; j <= size; j++) {
        row[j] = j;
    }
    for (; *from; from++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= size; j++) {
            bool differs = tolower((unsigned char)*from) != tolower((unsigned char)to[j - 1]);
            size_t best = MIN(diagonal + differs, MIN(row[j], row[j - 1]) + 1);
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[size];
}

void nearest_offer(Nearest *nearest, const char *candidate)
{
    size_t longer = MAX(strlen(nearest->word), strlen(candidate));
    if (longer > LONGEST_WORD) {
        return;
    }
    size_t distance = edit_distance(nearest->word, candidate);
    if (3 * distance <= 2 * longer && (!nearest->best || distance < nearest->distance)) {
        nearest->best = candidate;
        nearest->distance = distance;
    }
}

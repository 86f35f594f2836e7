/* Takes the place of src/grid/protocol.c. TEST_PROTOCOLS is "OLDEST NEWEST". */
#include "grid/protocol.h"

#include <stdlib.h>

Protocols protocols_spoken(void)
{
    char *rest = getenv("TEST_PROTOCOLS");
    if (!rest) {
        abort();
    }
    uint32_t oldest = (uint32_t)strtoul(rest, &rest, 10);
    return (Protocols){oldest, (uint32_t)strtoul(rest, NULL, 10)};
}

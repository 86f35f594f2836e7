#include "grid/protocol.h"

Protocols protocols_spoken(void)
{
    return (Protocols){.oldest = 1, .newest = 1};
}

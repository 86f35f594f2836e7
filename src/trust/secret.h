/* Random bytes and hashes, in lower-case hexadecimal. */
#pragma once

#include <berth/codec.h>

typedef struct {
    char text[65];
} Hex;

/* Aborts if the system has no randomness, since nothing could be kept secret. */
void secret_fill(void *bytes, size_t size);
/* At most 32 bytes. */
Hex secret_random(size_t bytes);
Hex secret_sha256(upb_StringView text);
/* The time that it takes tells nothing of where the two differ. */
bool secret_is(upb_StringView secret, const char *given);

#include "trust/secret.h"

#include "base/log.h"

#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static Hex to_hex(const uint8_t *bytes, size_t size)
{
    Hex hex = {""};
    for (size_t i = 0; i < size; i++) {
        snprintf(hex.text + (2 * i), 3, "%02x", bytes[i]);
    }
    return hex;
}

void secret_fill(void *bytes, size_t size)
{
    if (RAND_bytes(bytes, (int)size) != 1) {
        log_error("the system gives no random numbers");
        abort();
    }
}

Hex secret_random(size_t bytes)
{
    uint8_t random[sizeof(Hex) / 2];
    secret_fill(random, sizeof random);
    return to_hex(random, bytes);
}

Hex secret_sha256(upb_StringView text)
{
    uint8_t hash[SHA256_DIGEST_LENGTH];
    if (!SHA256((const uint8_t *)text.data, text.size, hash)) {
        log_error("OpenSSL offers no SHA-256; check its configuration");
        abort();
    }
    return to_hex(hash, sizeof hash);
}

bool secret_is(upb_StringView secret, const char *given)
{
    return strlen(given) == secret.size && CRYPTO_memcmp(secret.data, given, secret.size) == 0;
}

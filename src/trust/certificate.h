/* A grid's certificate authority: X.509 and ECDSA on P-256, by OpenSSL. Keys and certificates are
 * PEM, and results are in the arena. */
#pragma once

#include <berth/codec.h>

typedef struct {
    upb_StringView certificate;
    upb_StringView private_key;
} Credentials;

/* A new key, and its certificate for both ends of TLS. With no `authority`, it makes one. */
bool certificate_issue(const Credentials *authority, const char *common_name, Credentials *issued,
                       upb_Arena *arena, berth_error *error);

/* Whether the authority issued the certificate, to that name and for that key. */
bool certificate_is_sound(const Credentials *credentials, upb_StringView common_name,
                          upb_StringView authority_certificate);

/* Empty on failure. */
upb_StringView certificate_sign(upb_StringView private_key, upb_StringView text, upb_Arena *arena);
bool certificate_has_signed(upb_StringView certificate, upb_StringView text,
                            upb_StringView signature);

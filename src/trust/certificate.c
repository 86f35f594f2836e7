#include "trust/certificate.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

/* Removal ends a membership, and no clock has a say: a board with no battery boots in 1970. */
#define NOT_BEFORE "19700101000000Z"
#define NOT_AFTER "21991231235959Z"

enum { SERIAL_BITS = 127 };

static BIO *open_text(upb_StringView text)
{
    return BIO_new_mem_buf(text.size ? text.data : "", (int)text.size);
}

static X509 *read_certificate(upb_StringView pem)
{
    BIO *in = open_text(pem);
    /* Without a password, even an empty one, OpenSSL may ask for one at the terminal. */
    X509 *certificate = PEM_read_bio_X509(in, NULL, NULL, "");
    BIO_free(in);
    return certificate;
}

static EVP_PKEY *read_key(upb_StringView pem)
{
    BIO *in = open_text(pem);
    EVP_PKEY *key = PEM_read_bio_PrivateKey(in, NULL, NULL, "");
    BIO_free(in);
    return key;
}

static upb_StringView take_text(BIO *out, upb_Arena *arena)
{
    char *data = NULL;
    size_t size = (size_t)BIO_get_mem_data(out, &data);
    upb_StringView text = berth_text_copy(arena, (upb_StringView){data, size});
    (void)BIO_reset(out);
    return text;
}

static bool write_credentials(const X509 *certificate, const EVP_PKEY *key, Credentials *written,
                              upb_Arena *arena)
{
    BIO *out = BIO_new(BIO_s_mem());
    bool ok = PEM_write_bio_X509(out, certificate);
    written->certificate = take_text(out, arena);
    ok = ok && PEM_write_bio_PKCS8PrivateKey(out, key, NULL, NULL, 0, NULL, NULL);
    written->private_key = take_text(out, arena);
    BIO_free(out);
    return ok;
}

static bool describe(X509 *certificate, const char *common_name, EVP_PKEY *key)
{
    BIGNUM *serial = BN_new();
    bool ok = BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
              BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate)) &&
              X509_set_version(certificate, X509_VERSION_3) &&
              ASN1_TIME_set_string_X509(X509_getm_notBefore(certificate), NOT_BEFORE) &&
              ASN1_TIME_set_string_X509(X509_getm_notAfter(certificate), NOT_AFTER) &&
              X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_UTF8,
                                         (const uint8_t *)common_name, -1, -1, 0) &&
              X509_set_pubkey(certificate, key);
    BN_free(serial);
    return ok;
}

static bool extend(X509 *certificate, X509 *issuer, int kind, const char *value)
{
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, kind, value);
    bool ok = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return ok;
}

static bool extend_authority(X509 *certificate)
{
    return extend(certificate, certificate, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") &&
           extend(certificate, certificate, NID_key_usage, "critical,keyCertSign,digitalSignature");
}

static bool extend_member(X509 *certificate, X509 *issuer, const char *name, upb_Arena *arena)
{
    const char *host = berth_text_format(arena, "DNS:%s.berth.invalid", name).data;
    return extend(certificate, issuer, NID_basic_constraints, "critical,CA:FALSE") &&
           extend(certificate, issuer, NID_key_usage, "critical,digitalSignature") &&
           extend(certificate, issuer, NID_ext_key_usage, "serverAuth,clientAuth") &&
           extend(certificate, issuer, NID_subject_alt_name, host) &&
           extend(certificate, issuer, NID_authority_key_identifier, "keyid");
}

/* OpenSSL keeps failures in a queue, where the thread's next user would find them. */
static bool settle(bool ok)
{
    ERR_clear_error();
    return ok;
}

bool certificate_issue(const Credentials *authority, const char *common_name, Credentials *issued,
                       upb_Arena *arena, berth_error *error)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();
    X509 *issuer = authority ? read_certificate(authority->certificate) : certificate;
    EVP_PKEY *signer = authority ? read_key(authority->private_key) : key;
    bool ok = key && issuer && signer && describe(certificate, common_name, key) &&
              X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) &&
              extend(certificate, issuer, NID_subject_key_identifier, "hash") &&
              (authority ? extend_member(certificate, issuer, common_name, arena)
                         : extend_authority(certificate)) &&
              X509_sign(certificate, signer, EVP_sha256()) > 0 &&
              write_credentials(certificate, key, issued, arena);
    if (!ok) {
        const char *reason = ERR_reason_error_string(ERR_peek_last_error());
        BERTH_FAIL(error, IO, "cannot make a certificate: %s", reason ? reason : "OpenSSL failed");
    }
    if (authority) {
        X509_free(issuer);
        EVP_PKEY_free(signer);
    }
    X509_free(certificate);
    EVP_PKEY_free(key);
    return settle(ok);
}

static bool is_named(const X509 *certificate, upb_StringView common_name)
{
    char name[ub_common_name + 1];
    return X509_NAME_get_text_by_NID(X509_get_subject_name(certificate), NID_commonName, name,
                                     sizeof name) > 0 &&
           berth_text_is(common_name, name);
}

bool certificate_is_sound(const Credentials *credentials, upb_StringView common_name,
                          upb_StringView authority_certificate)
{
    X509 *issuer = read_certificate(authority_certificate);
    X509 *certificate = read_certificate(credentials->certificate);
    EVP_PKEY *key = read_key(credentials->private_key);
    bool ok = issuer && certificate && key && is_named(certificate, common_name) &&
              X509_verify(certificate, X509_get0_pubkey(issuer)) == 1 &&
              X509_check_private_key(certificate, key) == 1;
    EVP_PKEY_free(key);
    X509_free(certificate);
    X509_free(issuer);
    return settle(ok);
}

upb_StringView certificate_sign(upb_StringView private_key, upb_StringView text, upb_Arena *arena)
{
    EVP_PKEY *key = read_key(private_key);
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    size_t size = key ? (size_t)EVP_PKEY_get_size(key) : 0;
    uint8_t *signature = upb_Arena_Malloc(arena, size);
    bool ok = key && EVP_DigestSignInit(context, NULL, EVP_sha256(), NULL, key) == 1 &&
              EVP_DigestSign(context, signature, &size, (const uint8_t *)text.data, text.size) == 1;
    EVP_MD_CTX_free(context);
    EVP_PKEY_free(key);
    return (upb_StringView){(const char *)signature, settle(ok) ? size : 0};
}

bool certificate_has_signed(upb_StringView certificate, upb_StringView text,
                            upb_StringView signature)
{
    X509 *signer = read_certificate(certificate);
    EVP_PKEY *key = signer ? X509_get0_pubkey(signer) : NULL;
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool ok = key && signature.size &&
              EVP_DigestVerifyInit(context, NULL, EVP_sha256(), NULL, key) == 1 &&
              EVP_DigestVerify(context, (const uint8_t *)signature.data, signature.size,
                               (const uint8_t *)text.data, text.size) == 1;
    EVP_MD_CTX_free(context);
    X509_free(signer);
    return settle(ok);
}

#include "pull/http.h"

#include "base/files.h"
#include "pull/host.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

enum {
    MOST_RETRIES = 4, /* In a row, with no new bytes. */
    FIRST_PAUSE_MS = 250,
    LONGEST_RATE_LIMIT_WAIT_S = 30,
    SILENCE_S = 30,
    OPTIONAL_TIMEOUT_S = 5,
};

struct Http {
    CURL *curl;
    const Progress *progress;
    char reason[CURL_ERROR_SIZE];

    /* The attempt under way. */
    HttpGet *get;
    berth_error *error;
    bool has_body;
    bool write_failed;
};

static size_t on_bytes(char *data, size_t unit, size_t size, void *context)
{
    Http *http = context;
    HttpGet *get = http->get;
    Transfer *transfer = get->transfer;
    if (!http->has_body) {
        curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &get->status);
        transfer->is_whole = get->status != 206;
        transfer->have = transfer->is_whole ? 0 : transfer->have;
        http->has_body = true;
    }
    http->write_failed = !transfer->write(transfer, (berth_bytes){data, size}, http->error);
    transfer->have += size;
    return http->write_failed ? CURL_WRITEFUNC_ERROR : size;
}

static void start_curl(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

/* libcurl reads none of these variables itself, and its built-in path is the build machine's. */
static void choose_authorities(CURL *curl)
{
    const char *bundle = variable_or("CURL_CA_BUNDLE", variable_or("SSL_CERT_FILE", NULL));
    static const char *const SYSTEM_BUNDLES[] = {"/etc/ssl/certs/ca-certificates.crt",
                                                 "/etc/pki/tls/certs/ca-bundle.crt",
                                                 "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"};
    for (size_t i = 0; i < COUNT_OF(SYSTEM_BUNDLES) && !bundle; i++) {
        bundle = file_status(SYSTEM_BUNDLES[i]).exists ? SYSTEM_BUNDLES[i] : NULL;
    }
    const char *folder = variable_or("SSL_CERT_DIR", bundle ? NULL : "/etc/ssl/certs");
    /* Even where they are NULL, since a built-in file that is missing fails every connection. */
    curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
    curl_easy_setopt(curl, CURLOPT_CAPATH, folder);
    curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, bundle);
    curl_easy_setopt(curl, CURLOPT_PROXY_CAPATH, folder);
}

/* NOLINTNEXTLINE(readability-function-size): it counts the statements in curl's macros. */
Http *http_open(const Progress *progress)
{
    static uv_once_t once = UV_ONCE_INIT;
    uv_once(&once, start_curl);
    Http *http = BERTH_NEW(Http);
    http->progress = progress;
    CURL *curl = http->curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "berth/" BERTH_VERSION);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)SILENCE_S);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)SILENCE_S);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, http->reason);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_bytes);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, http);
    choose_authorities(curl);
    return http;
}

void http_close(Http *http)
{
    curl_easy_cleanup(http->curl);
    OPENSSL_thread_stop(); /* A thread of a pool outlives OpenSSL, which would lose its state. */
    free(http);
}

const char *http_header(Http *http, const char *name)
{
    struct curl_header *header = NULL;
    bool found = curl_easy_header(http->curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK;
    return found ? header->value : "";
}

/* NOLINTNEXTLINE(readability-function-size): it counts the statements in curl's macros. */
static CURLcode attempt(Http *http, HttpGet *get)
{
    const Transfer *transfer = get->transfer;
    char range[48];
    int size = snprintf(range, sizeof range, "%" PRIu64 "-", transfer->have);
    if (transfer->until) {
        snprintf(range + size, sizeof range - size, "%" PRIu64, transfer->until - 1);
    }
    bool is_partial = transfer->until || (transfer->resumes && transfer->have);
    bool is_secure = strncmp(get->url, "https:", strlen("https:")) == 0;
    curl_easy_setopt(http->curl, CURLOPT_URL, get->url);
    curl_easy_setopt(http->curl, CURLOPT_REDIR_PROTOCOLS_STR, is_secure ? "https" : "http,https");
    curl_easy_setopt(http->curl, CURLOPT_XOAUTH2_BEARER, get->token);
    curl_easy_setopt(http->curl, CURLOPT_RANGE, is_partial ? range : NULL);
    curl_easy_setopt(http->curl, CURLOPT_TIMEOUT,
                     transfer->is_optional ? (long)OPTIONAL_TIMEOUT_S : 0L);
    http->has_body = false;
    http->write_failed = false;
    CURLcode code = curl_easy_perform(http->curl);
    curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &get->status);
    return code;
}

/* From Retry-After, or from the hub's `RateLimit: "api";r=0;t=55`. 0 if neither says. */
static long seconds_until_allowed(Http *http)
{
    curl_off_t after = 0;
    curl_easy_getinfo(http->curl, CURLINFO_RETRY_AFTER, &after);
    const char *reset = strstr(http_header(http, "RateLimit"), ";t=");
    return after || !reset ? (long)after : strtol(reset + strlen(";t="), NULL, 10);
}

static bool may_pass(CURLcode code, long status)
{
    if (code == CURLE_HTTP_RETURNED_ERROR) {
        return status == 408 || status == 429 || status >= 500;
    }
    return code != CURLE_URL_MALFORMAT && code != CURLE_UNSUPPORTED_PROTOCOL &&
           code != CURLE_PEER_FAILED_VERIFICATION && code != CURLE_SSL_CACERT_BADFILE &&
           code != CURLE_TOO_MANY_REDIRECTS;
}

static bool explain(Http *http, CURLcode code, long wait_s, berth_error *error)
{
    if (http->get->status != 429) {
        return BERTH_FAIL(error, NETWORK, "cannot fetch %s: %s", http->get->url,
                          *http->reason ? http->reason : curl_easy_strerror(code));
    }
    char when[48] = "later";
    if (wait_s > 0) {
        snprintf(when, sizeof when, "in %ld seconds", wait_s);
    }
    return BERTH_FAIL(error, OVERLOADED, "the hub's rate limit is reached; try again %s%s", when,
                      http->get->token ? "" : ", or set HF_TOKEN for a higher limit");
}

bool http_get(Http *http, HttpGet *get, berth_error *error)
{
    http->get = get;
    http->error = error;
    const Transfer *transfer = get->transfer;
    uint64_t furthest = transfer->have;
    for (unsigned retries = 0;; retries++) {
        CURLcode code = attempt(http, get);
        if (code == CURLE_OK || http->write_failed) {
            return code == CURLE_OK;
        }
        if (transfer->have > furthest) {
            furthest = transfer->have;
            retries = 0;
        }
        long wait_s = get->status == 429 ? seconds_until_allowed(http) : 0;
        if (transfer->is_optional || retries == MOST_RETRIES || !may_pass(code, get->status) ||
            wait_s > LONGEST_RATE_LIMIT_WAIT_S) {
            return explain(http, code, wait_s, error);
        }
        progress_report(http->progress,
                        wait_s > 0 ? "Waiting for the hub's rate limit" : "Trying again", 0, 0);
        uv_sleep(wait_s > 0 ? (unsigned)wait_s * 1000 : (unsigned)FIRST_PAUSE_MS << retries);
    }
}

const char *http_escape_path(const char *path, upb_Arena *arena)
{
    char *escaped = curl_easy_escape(NULL, path, 0);
    for (char *slash = escaped; (slash = strstr(slash, "%2F"));) {
        *slash++ = '/';
        memmove(slash, slash + 2, strlen(slash + 2) + 1);
    }
    const char *copy = berth_text_copy(arena, berth_text(escaped)).data;
    curl_free(escaped);
    return copy;
}

/* A web page can make its visitor's browser call a server on the visitor's own machine: straight,
 * which shows in Origin, or by pointing a name of its own at it, which shows in Host. */
#include "http/server_private.h"

#include "base/text.h"
#include "trust/keys.h"
#include "trust/secret.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { CALLER_DIGITS = 32 };

static bool generate_key(const char *path, berth_buffer *key, upb_Arena *arena, berth_error *error)
{
    berth_buffer_format(key, "%s\n", keys_generate(arena));
    return folder_make(berth_home(arena), error) &&
           file_replace(path, berth_buffer_bytes(key), error);
}

bool guard_choose_key(Server *server, bool is_exposed, berth_error *error)
{
    upb_Arena *arena = server->arena;
    server->run_secret = keys_generate(arena);
    upb_StringView chosen = berth_v1_Settings_api_key(server->core->settings);
    if (berth_v1_Settings_has_api_key(server->core->settings)) {
        server->key = berth_text_copy(arena, chosen).data;
        return chosen.size || BERTH_FAIL(error, INVALID_SETTING, "api_key is empty");
    }
    if (!is_exposed) {
        return true;
    }
    const char *path = path_join(arena, berth_home(arena), "api-key");
    berth_buffer key = {0};
    bool ok = file_status(path).exists ? file_read(path, &key, error)
                                       : generate_key(path, &key, arena, error);
    if (ok) {
        const char *start = key.data + strspn(key.data, "\xEF\xBB\xBF \t\r\n");
        server->key = berth_text_format(arena, "%.*s", (int)strcspn(start, " \t\r\n"), start).data;
        server->key_is_generated = true;
        ok = *server->key ||
             BERTH_FAIL(error, INVALID_SETTING, "%s is empty; remove it to get a new key", path);
    }
    berth_buffer_free(&key);
    return ok;
}

bool server_requires_key(const Server *server)
{
    return server->key || trust_requires_key(server->core->trust);
}

/* The same on every node, and neither the key nor its stored hash can be had from it. */
static const char *name_caller(const Hex *hash, upb_Arena *arena)
{
    Hex name = secret_sha256(berth_text_format(arena, "berth caller\n%s", hash->text));
    return berth_text_format(arena, "%.*s", CALLER_DIGITS, name.text).data;
}

/* If the key is valid, it notes who the caller is. */
static bool accept_key(Exchange *exchange, const char *given)
{
    const Server *server = exchange->server;
    if (!given || !server_requires_key(server)) {
        return false;
    }
    /* Commands keep the caller that they have with no keys, since this changes with each run. */
    if (secret_is(berth_text(server->run_secret), given)) {
        exchange->is_admin = true;
        return true;
    }
    Hex hash = secret_sha256(berth_text(given));
    bool is_owner = server->key && secret_is(berth_text(server->key), given);
    const berth_v1_ApiKey *named = trust_find_key(server->core->trust, hash.text);
    if (!is_owner && !named) {
        return false;
    }
    exchange->is_admin = is_owner || berth_v1_ApiKey_admin(named);
    exchange->caller = name_caller(&hash, exchange->arena);
    return true;
}

static bool identify(Exchange *exchange)
{
    trust_refresh(exchange->server->core->trust);
    exchange->caller = "";
    exchange->is_admin = !server_requires_key(exchange->server);
    const char *header = exchange_header(exchange, "Authorization");
    const char *bearer = header && strncasecmp(header, "Bearer ", 7) == 0 ? header + 7 : NULL;
    return accept_key(exchange, bearer) ||
           accept_key(exchange, exchange_header(exchange, "X-Api-Key"));
}

bool exchange_check_admin(const Exchange *exchange, const char *deed, berth_error *error)
{
    return exchange->is_admin ||
           BERTH_FAIL(error, FORBIDDEN,
                      "only an admin key may %s; 'berth key add NAME --admin' makes one", deed);
}

typedef struct {
    char text[256];
} HostName;

/* From "name:port", "[address]:port" or a URL. */
static HostName host_of(const char *text)
{
    const char *scheme_end = strstr(text, "://");
    text = scheme_end ? scheme_end + 3 : text;
    bool bracketed = *text == '[';
    size_t size = strcspn(text + bracketed, bracketed ? "]" : ":/");
    size -= size && text[bracketed + size - 1] == '.';
    HostName host = {""};
    if (size < sizeof host.text) {
        memcpy(host.text, text + bracketed, size);
    }
    return host;
}

static bool is_own_address(const char *host)
{
    uint8_t bytes[16];
    if (uv_inet_pton(AF_INET, host, bytes) == 0 &&
        (bytes[0] == 127 || strcmp(host, "0.0.0.0") == 0)) {
        return true;
    }
    uv_interface_address_t *interfaces = NULL;
    int count = 0;
    bool found = false;
    uv_interface_addresses(&interfaces, &count);
    for (int i = 0; i < count && !found; i++) {
        char address[64] = "";
        uv_ip_name((struct sockaddr *)&interfaces[i].address, address, sizeof address);
        found = strcasecmp(address, host) == 0;
    }
    uv_free_interface_addresses(interfaces, count);
    return found;
}

/* "desk", "desk.local", or the machine's whole name. Not "desk.anything", which anyone can own. */
static bool is_named(const char *host, const char *name)
{
    size_t label = strcspn(name, ".");
    return strcasecmp(host, name) == 0 ||
           (strncasecmp(host, name, label) == 0 &&
            (!host[label] || strcasecmp(host + label, ".local") == 0));
}

static bool is_own_host(const Exchange *exchange, const char *host)
{
    char machine[UV_MAXHOSTNAMESIZE] = "localhost";
    size_t size = sizeof machine;
    uv_os_gethostname(machine, &size);
    upb_StringView node = berth_v1_Settings_name(exchange->server->core->settings);
    return *host &&
           (strcasecmp(host, "localhost") == 0 || text_ends_with(host, ".localhost") ||
            strcasecmp(host, "host.docker.internal") == 0 || is_named(host, machine) ||
            is_named(host, berth_text_copy(exchange->arena, node).data) || is_own_address(host));
}

static bool is_allowed_host(const Exchange *exchange, const char *header)
{
    HostName host = host_of(header);
    size_t count = 0;
    const upb_StringView *allowed =
        berth_v1_Settings_allow_host(exchange->server->core->settings, &count);
    for (size_t i = 0; i < count; i++) {
        HostName name = host_of(berth_text_copy(exchange->arena, allowed[i]).data);
        if (strcmp(name.text, "*") == 0 || strcasecmp(name.text, host.text) == 0) {
            return true;
        }
    }
    return is_own_host(exchange, host.text);
}

static bool is_allowed_origin(const Exchange *exchange, const char *origin)
{
    size_t count = 0;
    const upb_StringView *allowed =
        berth_v1_Settings_allow_origin(exchange->server->core->settings, &count);
    for (size_t i = 0; i < count; i++) {
        upb_StringView url = allowed[i];
        url.size -= url.size && url.data[url.size - 1] == '/';
        if (berth_text_is(url, "*") ||
            (strlen(origin) == url.size && strncasecmp(origin, url.data, url.size) == 0)) {
            return true;
        }
    }
    return strstr(origin, "://") && is_own_host(exchange, host_of(origin).text);
}

bool guard_admit(Exchange *exchange, bool needs_key, bool is_preflight, berth_error *error)
{
    const char *host = exchange_header(exchange, "Host");
    const char *origin = exchange_header(exchange, "Origin");
    bool keyed = identify(exchange);
    bool is_guarded = server_requires_key(exchange->server);
    /* A browser asks its question before it sends the key. */
    bool trusted = keyed || (is_preflight && is_guarded);
    if (!trusted && host && !is_allowed_host(exchange, host)) {
        return BERTH_FAIL(error, FORBIDDEN,
                          "'%s' is not a name of this machine; allow it with --allow-host %s", host,
                          host_of(host).text);
    }
    if (!trusted && origin && !is_allowed_origin(exchange, origin)) {
        return BERTH_FAIL(
            error, FORBIDDEN,
            "pages from %s may not use this server; allow them with --allow-origin %s", origin,
            origin);
    }
    if (origin) {
        exchange_set_header(exchange, "Access-Control-Allow-Origin", berth_text(origin));
        exchange_set_header(exchange, "Access-Control-Expose-Headers", berth_text("*"));
        exchange_set_header(exchange, "Vary", berth_text("Origin"));
    }
    return keyed || !needs_key || !is_guarded ||
           BERTH_FAIL(error, INVALID_API_KEY,
                      "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'");
}

#include "pull/hub.h"

#include "model/checksum.h"
#include "model/store.h"
#include "pull/host.h"

#include <json.h>
#include <regex.h>
#include <string.h>

enum { LARGEST_PAGE = 64 << 20, MOST_PAGES = 1000 };

bool hub_parse_name(const char *text, HubName *name, upb_Arena *arena, berth_error *error)
{
#define PART "[A-Za-z0-9_][A-Za-z0-9_.-]*"
    regex_t pattern;
    regcomp(&pattern, "^" PART "/" PART "(:" PART ")?$", REG_EXTENDED | REG_NOSUB);
    bool matches = regexec(&pattern, text, 0, NULL, 0) == 0;
    regfree(&pattern);
    size_t size = strcspn(text, ":");
    name->repository = berth_text_copy(arena, (upb_StringView){text, size}).data;
    name->quantization = text[size] ? text + size + 1 : "";
    return matches ||
           BERTH_FAIL(error, INVALID_REQUEST, "'%s' is not OWNER/REPO or OWNER/REPO:QUANT", text);
}

static const char *hub_home(upb_Arena *arena)
{
    return variable_or("HF_HOME", path_join(arena, cache_home(".cache", arena), "huggingface"));
}

static const char *find_token(upb_Arena *arena)
{
    static const char SPACE[] = " \t\r\n";
    berth_buffer file = {0};
    berth_error ignored;
    const char *text = variable_or("HF_TOKEN", NULL);
    if (!text) {
        file_read(variable_or("HF_TOKEN_PATH", path_join(arena, hub_home(arena), "token")), &file,
                  &ignored);
        text = file.size ? file.data : "";
    }
    text += strspn(text, SPACE);
    upb_StringView token = berth_text_copy(arena, (upb_StringView){text, strcspn(text, SPACE)});
    berth_buffer_free(&file);
    return token.size ? token.data : NULL;
}

Hub hub_open(const char *repository, const Progress *progress, upb_Arena *arena)
{
    upb_StringView endpoint = berth_text(variable_or("HF_ENDPOINT", "https://huggingface.co"));
    while (endpoint.size && endpoint.data[endpoint.size - 1] == '/') {
        endpoint.size--;
    }
    return (Hub){
        .arena = arena,
        .progress = progress,
        .http = http_open(progress),
        .endpoint = berth_text_copy(arena, endpoint).data,
        .token = find_token(arena),
        .repository = repository,
    };
}

void hub_close(Hub *hub)
{
    http_close(hub->http);
    list_free(&hub->files);
}

static const char *cached_path(Origin *origin, const RemoteFile *file)
{
    const Hub *hub = origin->context;
    const char *cache =
        variable_or("HF_HUB_CACHE", path_join(hub->arena, hub_home(hub->arena), "hub"));
    return berth_text_format(hub->arena, "%s/models--%s--%s/blobs/%s", cache,
                             path_parent(hub->arena, hub->repository), path_name(hub->repository),
                             file->checksum)
        .data;
}

bool hub_fail_gated(const Hub *hub, berth_error *error)
{
    return BERTH_FAIL(error, FORBIDDEN, "%s is gated; accept its terms at %s/%s, and %s",
                      hub->repository, hub->endpoint, hub->repository,
                      hub->token ? "check that your token is from that account" : "set HF_TOKEN");
}

static bool hub_get(Hub *hub, HttpGet *get, berth_error *error)
{
    /* The address of a next page is the server's to choose. */
    size_t size = strlen(hub->endpoint);
    bool is_hub = strncmp(get->url, hub->endpoint, size) == 0 && get->url[size] == '/';
    get->token = is_hub ? hub->token : NULL;
    if (http_get(hub->http, get, error)) {
        return true;
    }
    if (strcmp(http_header(hub->http, "X-Error-Code"), "GatedRepo") == 0) {
        return hub_fail_gated(hub, error);
    }
    /* So as not to give private repositories away, the hub says 401 for one that is missing. */
    if (!hub->revision && (get->status == 401 || get->status == 404)) {
        return BERTH_FAIL(
            error, MODEL_NOT_FOUND,
            "there is no repository %s at %s; check its name, or if it is private, %s",
            hub->repository, hub->endpoint,
            hub->token ? "that your token is valid and can read it" : "set HF_TOKEN");
    }
    if (get->status == 401 || get->status == 403) {
        const char *reason = http_header(hub->http, "X-Error-Message");
        return BERTH_FAIL(error, FORBIDDEN, "%s refuses access to %s (HTTP %ld)%s%s", hub->endpoint,
                          hub->repository, get->status, *reason ? ": " : "", reason);
    }
    return false;
}

static bool get_file(Origin *origin, const RemoteFile *file, Transfer *transfer, berth_error *error)
{
    Hub *hub = origin->context;
    upb_StringView url =
        berth_text_format(hub->arena, "%s/%s/resolve/%s/%s", hub->endpoint, hub->repository,
                          hub->revision, http_escape_path(file->path, hub->arena));
    return hub_get(hub, &(HttpGet){.url = url.data, .transfer = transfer}, error);
}

Origin hub_origin(Hub *hub)
{
    return (Origin){
        .arena = hub->arena,
        .progress = hub->progress,
        .name = "the hub",
        .context = hub,
        .get = get_file,
        .cached_path = cached_path,
    };
}

static bool write_page(Transfer *transfer, berth_bytes bytes, berth_error *error)
{
    berth_buffer *page = transfer->context;
    page->size = transfer->have;
    berth_buffer_add(page, bytes.data, bytes.size);
    return page->size <= LARGEST_PAGE ||
           BERTH_FAIL(error, NETWORK, "the hub's answer is too large");
}

static bool fail_as_no_hub(const char *url, berth_error *error)
{
    return BERTH_FAIL(error, NETWORK,
                      "%s did not answer as a model hub does; check HF_ENDPOINT and any proxy",
                      url);
}

/* The caller releases the result. */
static json_object *get_json(Hub *hub, const char *url, json_type type, bool is_optional,
                             berth_error *error)
{
    berth_buffer page = {0};
    Transfer transfer = {.is_optional = is_optional, .write = write_page, .context = &page};
    HttpGet get = {.url = url, .transfer = &transfer};
    json_object *json = NULL;
    if (hub_get(hub, &get, error)) {
        json = page.size ? json_tokener_parse(page.data) : NULL;
        if (!json_object_is_type(json, type)) {
            fail_as_no_hub(url, error);
            json_object_put(json);
            json = NULL;
        }
    }
    berth_buffer_free(&page);
    return json;
}

static const char *text_at(const json_object *object, const char *key, upb_Arena *arena)
{
    const char *text = json_object_get_string(json_object_object_get(object, key));
    return berth_text_copy(arena, berth_text(text)).data;
}

static void add_file(Hub *hub, const json_object *item)
{
    const char *path = text_at(item, "path", hub->arena);
    if (strcmp(text_at(item, "type", hub->arena), "file") != 0 || !is_printable(path) ||
        !path_stays_inside(berth_text(path))) {
        return;
    }
    const json_object *large = json_object_object_get(item, "lfs");
    const char *checksum = text_at(large ? large : item, "oid", hub->arena);
    RemoteFile *file = upb_Arena_Malloc(hub->arena, sizeof *file);
    *file = (RemoteFile){
        .path = path,
        .size = json_object_get_uint64(json_object_object_get(item, "size")),
        .checksum = is_hex(checksum, large ? SHA256_DIGITS : GIT_BLOB_DIGITS) ? checksum : NULL,
    };
    list_add(&hub->files, file);
}

/* From `Link: <URL>; rel="next"`. NULL on the last page. */
static const char *next_page(Hub *hub)
{
    const char *links = http_header(hub->http, "Link");
    const char *relation = strstr(links, "rel=\"next\"");
    const char *start = NULL;
    for (const char *at = links; relation && at < relation; at++) {
        start = *at == '<' ? at + 1 : start;
    }
    return start ? berth_text_copy(hub->arena, (upb_StringView){start, strcspn(start, ">")}).data
                 : NULL;
}

bool hub_list(Hub *hub, bool is_optional, berth_error *error)
{
    upb_Arena *arena = hub->arena;
    const char *api =
        berth_text_format(arena, "%s/api/models/%s", hub->endpoint, hub->repository).data;
    const char *url = path_join(arena, api, "revision/main");
    json_object *about = get_json(hub, url, json_type_object, is_optional, error);
    if (!about) {
        return false;
    }
    hub->revision = text_at(about, "sha", arena);
    json_object_put(about);
    if (!is_hex(hub->revision, GIT_BLOB_DIGITS)) {
        return fail_as_no_hub(url, error);
    }
    url = berth_text_format(arena, "%s/tree/%s?recursive=true", api, hub->revision).data;
    for (int pages = 0; url; pages++) {
        if (pages == MOST_PAGES) {
            return BERTH_FAIL(error, NETWORK, "the list of files in %s has no end",
                              hub->repository);
        }
        json_object *page = get_json(hub, url, json_type_array, is_optional, error);
        if (!page) {
            return false;
        }
        for (size_t i = 0; i < json_object_array_length(page); i++) {
            add_file(hub, json_object_array_get_idx(page, i));
        }
        json_object_put(page);
        url = next_page(hub);
    }
    return true;
}

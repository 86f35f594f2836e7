#include "cli/daemon.h"

#include "base/files.h"
#include "base/log.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <json.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void daemon_advertise(const char *url, const char *key)
{
    upb_Arena *arena = upb_Arena_New();
    const char *path = path_join(arena, berth_home(arena), "daemon");
    berth_error error;
    int file = folder_make(berth_home(arena), &error)
                   ? open(path, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR)
                   : -1;
    if (file < 0 || fcntl(file, F_SETLK, &(struct flock){.l_type = F_WRLCK}) != 0 ||
        ftruncate(file, 0) != 0 || dprintf(file, "%s\n%s\n", url, key) < 0) {
        log_warning("commands will not find this daemon: %s is another's, or cannot be written",
                    path);
    }
    upb_Arena_Free(arena);
}

bool daemon_find(Daemon *daemon, upb_Arena *arena)
{
    const char *path = path_join(arena, berth_home(arena), "daemon");
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return false;
    }
    struct flock lock = {.l_type = F_RDLCK};
    bool is_held = fcntl(file, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    close(file);
    berth_buffer text = {0};
    berth_error ignored;
    const char *newline =
        is_held && file_read(path, &text, &ignored) ? strchr(text.data, '\n') : NULL;
    if (newline) {
        daemon->url = berth_text_format(arena, "%.*s", (int)(newline - text.data), text.data).data;
        daemon->key =
            berth_text_format(arena, "%.*s", (int)strcspn(newline + 1, "\n"), newline + 1).data;
    }
    berth_buffer_free(&text);
    return newline != NULL;
}

typedef struct {
    berth_buffer received;
    const StreamReader *reader; /* NULL where the response is one message. */
    berth_error *error;
    bool ended;
    bool failed;
} Transfer;

static void take_line(Transfer *transfer, upb_StringView line)
{
    size_t prefix = strlen("data: ");
    if (line.size < prefix || strncmp(line.data, "data: ", prefix) != 0) {
        return;
    }
    upb_Arena *arena = upb_Arena_New();
    const berth_v1_Event *event = FROM_JSON(
        Event, ((upb_StringView){line.data + prefix, line.size - prefix}), arena, transfer->error);
    if (event && berth_v1_Event_has_error(event)) {
        berth_error_from_message(transfer->error, berth_v1_Event_error(event));
    } else if (event) {
        transfer->reader->on_event(transfer->reader->owner, event);
    }
    transfer->failed = !event || berth_v1_Event_has_error(event);
    transfer->ended = transfer->failed || berth_v1_Event_has_done(event);
    upb_Arena_Free(arena);
}

static size_t on_data(char *data, size_t one, size_t size, void *owner)
{
    Transfer *transfer = owner;
    berth_buffer *received = &transfer->received;
    berth_buffer_add(received, data, size);
    for (char *end = NULL;
         transfer->reader && !transfer->ended && (end = strchr(received->data, '\n'));) {
        take_line(transfer, (upb_StringView){received->data, (size_t)(end - received->data)});
        berth_buffer_drop(received, (size_t)(end - received->data) + 1);
    }
    return size;
}

static int on_progress(void *owner, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    const Transfer *transfer = owner;
    return transfer->reader && *transfer->reader->interrupted;
}

static bool read_refusal(const char *body, long status, berth_error *error)
{
    json_object *parsed = json_tokener_parse(body ? body : "");
    json_object *fields = json_object_object_get(parsed, "error");
    const char *code = json_object_get_string(json_object_object_get(fields, "code"));
    const char *message = json_object_get_string(json_object_object_get(fields, "message"));
    int32_t number = 0;
    if (code && message && enum_from_word(schema_enum("ErrorCode"), code, &number, error)) {
        berth_error_set(error, number, "%s", message);
    } else {
        BERTH_FAIL(error, NETWORK, "the daemon answered with status %ld", status);
    }
    json_object_put(parsed);
    return false;
}

static bool post(const Daemon *daemon, const char *path, const char *type, const void *message,
                 Transfer *transfer)
{
    upb_Arena *arena = upb_Arena_New();
    berth_buffer body = {0};
    schema_to_json(type, message, false, &body);
    struct curl_slist *headers =
        curl_slist_append(NULL, berth_text_format(arena, "X-Api-Key: %s", daemon->key).data);
    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_URL, berth_text_format(arena, "%s%s", daemon->url, path).data);
    curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.data);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    CURLcode result = curl_easy_perform(curl);
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
    berth_buffer_free(&body);
    upb_Arena_Free(arena);

    if (result == CURLE_ABORTED_BY_CALLBACK) {
        return BERTH_FAIL(transfer->error, CANCELLED, "interrupted");
    }
    if (status && status != 200) {
        return read_refusal(transfer->received.data, status, transfer->error);
    }
    if (!transfer->ended && (result != CURLE_OK || transfer->reader)) {
        return BERTH_FAIL(transfer->error, NETWORK, "lost the daemon at %s: %s", daemon->url,
                          result ? curl_easy_strerror(result) : "its answer ended too soon");
    }
    return !transfer->failed;
}

const berth_v1_Answer *daemon_ask(const Daemon *daemon, const berth_v1_Query *query,
                                  upb_Arena *arena, berth_error *error)
{
    Transfer transfer = {.error = error};
    const berth_v1_Answer *answer =
        post(daemon, "/berth/v1/query", "Query", query, &transfer)
            ? FROM_JSON(Answer, berth_text(transfer.received.data), arena, error)
            : NULL;
    berth_buffer_free(&transfer.received);
    return answer;
}

bool daemon_stream(const Daemon *daemon, const berth_v1_Request *request,
                   const StreamReader *reader, berth_error *error)
{
    Transfer transfer = {.reader = reader, .error = error};
    bool ok = post(daemon, "/berth/v1/streams", "Request", request, &transfer);
    berth_buffer_free(&transfer.received);
    return ok;
}

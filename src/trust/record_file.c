#include "trust/record_file.h"

#include "base/files.h"

#include <fcntl.h>
#include <json.h>
#include <unistd.h>

bool record_is_damaged(const char *path, const char *remedy, berth_error *error)
{
    return BERTH_FAIL(error, IO, "%s is damaged; restore it, or %s", path, remedy);
}

void *record_read(const char *type, const char *path, const char *remedy, upb_Arena *arena,
                  berth_error *error)
{
    berth_buffer text = {0};
    void *message = NULL;
    if (file_read(path, &text, error)) {
        /* The version comes first, since a newer file need not fit this schema. */
        json_object *json = text.size ? json_tokener_parse(text.data) : NULL;
        int version = json_object_get_int(json_object_object_get(json, "version"));
        json_object_put(json);
        if (version == RECORD_VERSION) {
            message = schema_from_json(type, (upb_StringView){text.data, text.size}, arena, error);
        }
        if (version > RECORD_VERSION) {
            BERTH_FAIL(error, UNSUPPORTED,
                       "%s has version %d, and this Berth reads version %d; upgrade Berth", path,
                       version, RECORD_VERSION);
        } else if (!message) {
            record_is_damaged(path, remedy, error);
        }
    }
    berth_buffer_free(&text);
    return message;
}

void record_settle(const char *path)
{
    upb_Arena *arena = upb_Arena_New();
    int folder = open(path_parent(arena, path), O_RDONLY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
    upb_Arena_Free(arena);
}

bool record_write(const char *type, const void *message, const char *path, berth_error *error)
{
    berth_buffer text = {0};
    schema_to_json(type, message, false, &text);
    berth_buffer_add_text(&text, "\n");
    bool ok = file_replace(path, berth_buffer_bytes(&text), error);
    berth_buffer_free(&text);
    record_settle(path);
    return ok;
}

#include "model/store.h"

#include "base/schema.h"
#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <json.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

enum { MANIFEST_VERSION = 1, LONGEST_FOLDER_NAME = 255 };

const char *store_root(upb_Arena *arena)
{
    const char *home = berth_home(arena);
    char here[4096];
    size_t size = sizeof here;
    if (home[0] != '/' && uv_cwd(here, &size) == 0) {
        home = path_join(arena, here, home);
    }
    return path_join(arena, home, "models");
}

/* Any name becomes one path component that is not hidden. */
static const char *escape(const char *name, upb_Arena *arena)
{
    berth_buffer out = {0};
    for (const char *at = name; *at; at++) {
        unsigned char byte = (unsigned char)*at;
        bool is_plain = (byte < 0x80 && isalnum(byte)) || strchr(at == name ? "-_" : "-_.", byte);
        berth_buffer_format(&out, is_plain ? "%c" : "%%%02X", byte);
    }
    const char *escaped = berth_text_copy(arena, (upb_StringView){out.data, out.size}).data;
    berth_buffer_free(&out);
    return escaped;
}

static const char *unescape(const char *escaped, upb_Arena *arena)
{
    char *name = upb_Arena_Malloc(arena, strlen(escaped) + 1);
    char *end = name;
    for (const char *at = escaped; *at; end++) {
        if (at[0] == '%' && at[1] && at[2]) {
            *end = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 3;
        } else {
            *end = *at++;
        }
    }
    *end = '\0';
    return name;
}

bool is_printable(const char *text)
{
    upb_Arena *arena = upb_Arena_New();
    upb_StringView harmless = berth_text_mend(arena, berth_text(text));
    text_disarm((char *)harmless.data, harmless.size);
    bool is_same = berth_text_is(harmless, text);
    upb_Arena_Free(arena);
    return is_same;
}

bool store_check_name(const char *name, upb_Arena *arena, berth_error *error)
{
    if (!*name || !is_printable(name)) {
        return BERTH_FAIL(error, INVALID_REQUEST, "a model's name must be printable UTF-8 text");
    }
    return strlen(escape(name, arena)) <= LONGEST_FOLDER_NAME ||
           BERTH_FAIL(error, INVALID_REQUEST, "the name '%.40s...' is too long", name);
}

bool path_stays_inside(upb_StringView path)
{
    size_t start = 0;
    for (size_t at = 0; at <= path.size; at++) {
        if (at == path.size || path.data[at] == '/') {
            upb_StringView part = {path.data + start, at - start};
            if (!part.size || berth_text_is(part, ".") || berth_text_is(part, "..")) {
                return false;
            }
            start = at + 1;
        } else if (path.data[at] == '\0' || path.data[at] == '\\') {
            return false;
        }
    }
    return true;
}

StorePlace store_place(const char *name, upb_Arena *arena)
{
    const char *root = store_root(arena);
    const char *escaped = escape(name, arena);
    const char *folder = path_join(arena, root, escaped);
    return (StorePlace){
        .name = name,
        .folder = folder,
        .manifest = path_join(arena, folder, "manifest.json"),
        .work = path_join(arena, path_join(arena, root, ".work"), escaped),
        .lock = path_join(arena, path_join(arena, root, ".locks"), escaped),
    };
}

static const berth_v1_Model *parse_manifest(const berth_buffer *text, upb_Arena *arena,
                                            berth_error *error)
{
    /* The version comes first, since a newer manifest need not fit this schema. */
    json_object *json = text->size ? json_tokener_parse(text->data) : NULL;
    int version = json_object_get_int(json_object_object_get(json, "version"));
    json_object_put(json);
    if (version > MANIFEST_VERSION) {
        BERTH_FAIL(error, BAD_MODEL,
                   "has version %d, and this Berth reads version %d; upgrade Berth", version,
                   MANIFEST_VERSION);
        return NULL;
    }
    upb_StringView view = {text->data, text->size};
    berth_v1_Manifest *manifest =
        version == MANIFEST_VERSION ? FROM_JSON(Manifest, view, arena, error) : NULL;
    const berth_v1_Model *model = manifest ? berth_v1_Manifest_model(manifest) : NULL;
    size_t count = 0;
    const berth_v1_ModelFile *const *files = model ? berth_model_files(model, &count, arena) : NULL;
    const berth_v1_ModelSource *source = count ? berth_v1_Model_source(model) : NULL;
    bool is_sound =
        source && (berth_v1_ModelSource_has_hub(source) || berth_v1_ModelSource_has_peer(source));
    for (size_t i = 0; i < count; i++) {
        is_sound &= path_stays_inside(berth_v1_ModelFile_path(files[i]));
    }
    if (!is_sound) {
        BERTH_FAIL(error, BAD_MODEL,
                   "is damaged; remove the model with 'berth rm' and pull it again");
        return NULL;
    }
    return model;
}

static void add_stored_files(Entry *entry, const berth_v1_Model *stored, const char *folder,
                             upb_Arena *arena)
{
    size_t count = 0;
    const berth_v1_ModelFile *const *files = berth_model_files(stored, &count, arena);
    for (size_t i = 0; i < count; i++) {
        const char *relative = berth_text_copy(arena, berth_v1_ModelFile_path(files[i])).data;
        const char *path = path_join(arena, folder, relative);
        berth_v1_ModelFile *file =
            entry_add_file(entry, path, berth_v1_ModelFile_role(files[i]), arena);
        berth_v1_ModelFile_set_sha256(file, berth_v1_ModelFile_sha256(files[i]));
        uint64_t size = berth_v1_ModelFile_size_bytes(file);
        uint64_t pulled = berth_v1_ModelFile_size_bytes(files[i]);
        if (size != pulled) {
            entry_set_problem(entry, arena,
                              "%s has %" PRIu64 " bytes and should have %" PRIu64 "; pull it again",
                              path, size, pulled);
        }
    }
}

Entry *store_read(const StorePlace *place, upb_Arena *arena)
{
    if (!file_status(place->folder).is_folder) {
        return NULL;
    }
    Entry *entry = entry_new(place->name, arena);
    entry_watch(entry, place->manifest, arena);
    berth_buffer text = {0};
    berth_error error;
    bool was_read = file_read(place->manifest, &text, &error);
    const berth_v1_Model *stored = was_read ? parse_manifest(&text, arena, &error) : NULL;
    if (stored) {
        berth_v1_Model_set_format(entry->model, berth_v1_Model_format(stored));
        berth_v1_Model_set_digest(entry->model, berth_v1_Model_digest(stored));
        berth_v1_Model_set_source(entry->model,
                                  (berth_v1_ModelSource *)berth_v1_Model_source(stored));
        add_stored_files(entry, stored, place->folder, arena);
    } else if (was_read) {
        entry_set_problem(entry, arena, "%s %s", place->manifest, error.message);
    } else {
        entry_set_problem(entry, arena, "%s", error.message);
    }
    berth_buffer_free(&text);
    return entry;
}

void store_scan(upb_Arena *arena, List *entries)
{
    List folders = {0};
    berth_error ignored; /* There is no store before the first pull. */
    folder_list(store_root(arena), arena, &folders, &ignored);
    for (size_t i = 0; i < folders.count; i++) {
        StorePlace place = store_place(unescape(folders.items[i], arena), arena);
        bool is_ours = strcmp(path_name(place.folder), folders.items[i]) == 0;
        Entry *entry = is_ours ? store_read(&place, arena) : NULL;
        if (entry) {
            list_add(entries, entry);
        }
    }
    list_free(&folders);
}

bool store_write(const StorePlace *place, berth_v1_Model *model, upb_Arena *arena,
                 berth_error *error)
{
    berth_v1_Manifest *manifest = berth_v1_Manifest_new(arena);
    berth_v1_Manifest_set_version(manifest, MANIFEST_VERSION);
    berth_v1_Manifest_set_model(manifest, model);
    berth_buffer text = {0};
    TO_JSON(Manifest, manifest, &text);
    berth_buffer_add_text(&text, "\n");
    bool ok = file_replace(place->manifest, berth_buffer_bytes(&text), error);
    berth_buffer_free(&text);
    return ok;
}

#include "pull/stow.h"

#include "model/checksum.h"
#include "pull/host.h"

#include <fnmatch.h>
#include <string.h>

/* Each set of files has a folder named after the start of its digest, so that a new set is whole
 * before the manifest turns to it. */
enum { SET_NAME_DIGITS = 16 };

static bool is_manifest_draft(const char *name)
{
    return fnmatch("manifest.json.??????", name, 0) == 0;
}

static bool remove_old_sets(const StorePlace *place, const char *current, upb_Arena *arena,
                            berth_error *error)
{
    List names = {0};
    bool ok = folder_list(place->folder, arena, &names, error);
    for (size_t i = 0; ok && i < names.count; i++) {
        const char *name = names.items[i];
        if (is_hex(name, SET_NAME_DIGITS) && strcmp(name, current) != 0) {
            ok = folder_remove(path_join(arena, place->folder, name), error);
        }
    }
    list_free(&names);
    return ok;
}

bool stow_model(const StorePlace *place, const List *files, upb_StringView format,
                berth_v1_ModelSource *source, upb_Arena *arena, berth_error *error)
{
    berth_v1_Model *model = berth_v1_Model_new(arena);
    berth_v1_Model_set_name(model, berth_text(place->name));
    berth_v1_Model_set_format(model, format);
    berth_v1_Model_set_source(model, source);
    for (size_t i = 0; i < files->count; i++) {
        const NewFile *new_file = files->items[i];
        berth_v1_ModelFile *file = berth_v1_ModelFile_new(arena);
        berth_v1_ModelFile_set_role(file, new_file->role);
        berth_v1_ModelFile_set_size_bytes(file, file_status(new_file->path).size);
        berth_v1_ModelFile_set_sha256(file, berth_text(new_file->sha256));
        model_add_file(model, file, arena);
    }
    upb_StringView digest = checksum_model(model, arena);
    berth_v1_Model_set_digest(model, digest);
    const char *set =
        berth_text_format(arena, "%.*s", SET_NAME_DIGITS, digest.data + strlen(DIGEST_PREFIX)).data;

    size_t count = 0;
    const berth_v1_ModelFile *const *stored = berth_model_files(model, &count, arena);
    bool ok = folder_make(path_join(arena, place->folder, set), error);
    for (size_t i = 0; ok && i < count; i++) {
        const NewFile *new_file = files->items[i];
        const char *relative = path_join(arena, set, new_file->name);
        berth_v1_ModelFile_set_path((berth_v1_ModelFile *)stored[i], berth_text(relative));
        /* Not moved: until the manifest is written, the work folder must keep its own. */
        ok = file_share(new_file->path, path_join(arena, place->folder, relative), error);
    }
    return ok && store_write(place, model, arena, error) &&
           remove_old_sets(place, set, arena, error) && folder_remove(place->work, error);
}

bool stow_remove(const StorePlace *place, upb_Arena *arena, berth_error *error)
{
    List names = {0};
    bool ok =
        !file_status(place->folder).exists || folder_list(place->folder, arena, &names, error);
    for (size_t i = 0; ok && i < names.count; i++) {
        const char *name = names.items[i];
        ok = is_hex(name, SET_NAME_DIGITS) || strcmp(name, path_name(place->manifest)) == 0 ||
             is_manifest_draft(name) || strcmp(name, ".DS_Store") == 0 ||
             BERTH_FAIL(error, FORBIDDEN,
                        "%s holds '%s', which Berth did not put there and will not delete; move it "
                        "away first",
                        place->folder, name);
    }
    list_free(&names);
    return ok && folder_remove(place->folder, error) && folder_remove(place->work, error);
}

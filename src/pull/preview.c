#include "pull/preview.h"

#include "base/text.h"
#include "model/entry.h"
#include "pull/convert.h"
#include "pull/download.h"
#include "pull/header.h"

static Entry *start_model(Preview *preview, upb_Arena *arena, berth_error *error)
{
    Entry *entry = entry_new(preview->name, arena);
    preview->model = entry->model;
    berth_v1_Model_set_format(entry->model, berth_text("gguf"));
    return scratch_open(&preview->scratch, arena, error) ? entry : NULL;
}

static bool add_header(const Preview *preview, Origin *origin, const RemoteFile *file, int32_t role,
                       Entry *entry, berth_error *error)
{
    const char *path = path_join(origin->arena, preview->scratch.path, path_name(file->path));
    if (!header_fetch(origin, file, path, preview->is_optional, error)) {
        return false;
    }
    entry_add_file(entry, path, role, origin->arena);
    return true;
}

static bool add_gguf(const Preview *preview, Hub *hub, const Selection *selection, Entry *entry,
                     berth_error *error)
{
    Origin origin = hub_origin(hub);
    bool ok = true;
    for (size_t i = 0; ok && i < selection->files.count; i++) {
        ok = add_header(preview, &origin, selection->files.items[i],
                        selection_role(selection, i, hub->arena), entry, error);
    }
    return ok;
}

/* The converter works out every tensor's name, shape and type before it reads a weight. */
static bool add_converted(const Preview *preview, Hub *hub, const Selection *selection,
                          Entry *entry, berth_error *error)
{
    if (!preview->may_convert) {
        return BERTH_FAIL(error, UNSUPPORTED,
                          "%s has only safetensors, which need the converter; run 'berth fit %s'",
                          hub->repository, preview->name);
    }
    Conversion conversion = {
        .work = preview->scratch.path, .lock = preview->scratch.tether, .is_header_only = true};
    Origin origin = hub_origin(hub);
    bool ok = true;
    /* The headers come first: a fault there should not wait for an installation. */
    for (size_t i = 0; ok && i < selection->files.count; i++) {
        const RemoteFile *file = selection->files.items[i];
        ok = !text_ends_with(file->path, ".safetensors") ||
             header_fetch(&origin, file, download_path(conversion.work, file, hub->arena),
                          preview->is_optional, error);
    }
    conversion.python =
        ok ? convert_prepare(selection->quantization, hub->progress, hub->arena, error) : NULL;
    /* This passes over the files that are there, and so fetches only the small ones. */
    ok = conversion.python && download_files(&origin, &selection->files, conversion.work, error);
    const char *path = ok ? convert_files(hub, selection, &conversion, error) : NULL;
    if (path) {
        entry_add_file(entry, path, berth_v1_FILE_ROLE_WEIGHTS, hub->arena);
    }
    return path != NULL;
}

bool preview_files(Preview *preview, Hub *hub, const Selection *selection, berth_error *error)
{
    Entry *entry = start_model(preview, hub->arena, error);
    return entry && (selection->needs_converting ? add_converted
                                                 : add_gguf)(preview, hub, selection, entry, error);
}

bool preview_offer(Preview *preview, Origin *origin, const berth_v1_Model *offered,
                   const List *files, berth_error *error)
{
    if (!berth_text_is(berth_v1_Model_format(offered), "gguf")) {
        return BERTH_FAIL(error, UNSUPPORTED,
                          "only a GGUF model can be judged without its weights");
    }
    size_t count = 0;
    const berth_v1_ModelFile *const *listed = berth_model_files(offered, &count, origin->arena);
    Entry *entry = start_model(preview, origin->arena, error);
    bool ok = entry != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        int32_t role = berth_v1_ModelFile_role(listed[i]);
        ok = role == berth_v1_FILE_ROLE_SIDE ||
             add_header(preview, origin, files->items[i], role, entry, error);
    }
    return ok;
}

bool preview_open(Preview *preview, const Progress *progress, upb_Arena *arena, berth_error *error)
{
    HubName name;
    if (!hub_parse_name(preview->name, &name, arena, error)) {
        return false;
    }
    Hub hub = hub_open(name.repository, progress, arena);
    Selection selection = {0};
    bool ok = hub_list(&hub, preview->is_optional, error) &&
              select_files(&hub, name.quantization, &selection, error) &&
              preview_files(preview, &hub, &selection, error);
    list_free(&selection.files);
    hub_close(&hub);
    return ok;
}

void preview_close(Preview *preview)
{
    scratch_close(&preview->scratch);
}

#include "pull/pull.h"

#include "model/checksum.h"
#include "model/names.h"
#include "pull/convert.h"
#include "pull/download.h"
#include "pull/host.h"
#include "pull/preview.h"
#include "pull/stow.h"

#include <string.h>
#include <unistd.h>

typedef struct {
    upb_Arena *arena;
    HubName source;
    StorePlace place;
    int lock;
    Hub hub;
    Origin origin;
    Selection selection;
    const char *python; /* The converter's, where it is needed. */
} Pull;

static const berth_v1_HubSource *hub_source(const Entry *entry)
{
    const berth_v1_ModelSource *source = berth_v1_Model_source(entry->model);
    return source ? berth_v1_ModelSource_hub(source) : NULL;
}

/* A pull replaces only an older copy from the same repository. */
static bool check_replaceable(const Pull *pull, const Entry *stored, berth_error *error)
{
    if (!stored || !file_status(pull->place.manifest).exists) {
        return true;
    }
    const berth_v1_HubSource *source = hub_source(stored);
    if (!source) {
        berth_error_from_message(error, berth_v1_Model_problem(stored->model));
        return false;
    }
    upb_StringView repository = berth_v1_HubSource_repository(source);
    return is_in_any_case(pull->source.repository, repository) ||
           BERTH_FAIL(error, DUPLICATE,
                      "'%s' already names a model from %.*s; choose another name with --as, or "
                      "remove it with 'berth rm'",
                      pull->place.name, BERTH_TEXT_ARGS(repository));
}

static const char *fingerprint(const Selection *selection, upb_Arena *arena)
{
    berth_buffer text = {0};
    berth_buffer_format(&text, "%s\n", selection->quantization);
    for (size_t i = 0; i < selection->files.count; i++) {
        const RemoteFile *file = selection->files.items[i];
        berth_buffer_format(&text, "%s %s\n", file->checksum, file->path);
    }
    const char *hash = checksum_text(text.data, arena);
    berth_buffer_free(&text);
    return hash;
}

/* `sha256` is NULL where it is not known yet. */
static bool add_new_file(const Pull *pull, List *files, const char *path, const char *name,
                         const char *sha256, berth_error *error)
{
    upb_Arena *arena = pull->arena;
    const char *step = berth_text_format(arena, "Hashing %s", name).data;
    NewFile *file = upb_Arena_Malloc(arena, sizeof *file);
    *file = (NewFile){
        .path = path,
        .name = name,
        .sha256 =
            sha256 ? sha256
                   : checksum_file(path, CHECKSUM_SHA256, pull->hub.progress, step, arena, error),
        .role = selection_role(&pull->selection, files->count, arena),
    };
    list_add(files, file);
    return file->sha256 != NULL;
}

static bool fetch_gguf(Pull *pull, List *files, berth_error *error)
{
    bool ok = download_files(&pull->origin, &pull->selection.files, pull->place.work, error);
    for (size_t i = 0; ok && i < pull->selection.files.count; i++) {
        const RemoteFile *file = pull->selection.files.items[i];
        ok = add_new_file(pull, files, download_path(pull->place.work, file, pull->arena),
                          path_name(file->path),
                          is_hex(file->checksum, SHA256_DIGITS) ? file->checksum : NULL, error);
    }
    return ok;
}

static bool fetch_and_convert(Pull *pull, List *files, berth_error *error)
{
    Conversion conversion = {.python = pull->python, .work = pull->place.work, .lock = pull->lock};
    if (!download_files(&pull->origin, &pull->selection.files, conversion.work, error)) {
        return false;
    }
    const char *path = convert_files(&pull->hub, &pull->selection, &conversion, error);
    return path && add_new_file(pull, files, path, path_name(path), NULL, error);
}

static bool fetch(Pull *pull, const char *print, berth_error *error)
{
    berth_v1_ModelSource *from = berth_v1_ModelSource_new(pull->arena);
    berth_v1_HubSource *source = berth_v1_ModelSource_mutable_hub(from, pull->arena);
    berth_v1_HubSource_set_repository(source, berth_text(pull->source.repository));
    berth_v1_HubSource_set_revision(source, berth_text(pull->hub.revision));
    berth_v1_HubSource_set_quantization(source, berth_text(pull->selection.quantization));
    berth_v1_HubSource_set_converted(source, pull->selection.needs_converting);
    berth_v1_HubSource_set_fingerprint(source, berth_text(print));
    List files = {0};
    bool ok =
        (pull->selection.needs_converting ? fetch_and_convert : fetch_gguf)(pull, &files, error) &&
        stow_model(&pull->place, &files, berth_text("gguf"), from, pull->arena, error);
    list_free(&files);
    return ok;
}

/* What can stop a pull before its long download. */
static bool check_ahead(Pull *pull, const PullRequest *request, berth_error *error)
{
    if (pull->selection.needs_converting) {
        pull->python =
            convert_prepare(pull->selection.quantization, pull->hub.progress, pull->arena, error);
        if (!pull->python) {
            return false;
        }
    }
    if (!request->approve) {
        return true;
    }
    Preview preview = {.name = pull->place.name, .is_optional = true, .may_convert = true};
    berth_error fault;
    bool is_made = preview_files(&preview, &pull->hub, &pull->selection, &fault);
    bool ok = request->approve(request->context, is_made ? preview.model : NULL, &fault, error);
    preview_close(&preview);
    return ok;
}

static bool pull_locked(Pull *pull, const PullRequest *request, PullResult *result,
                        berth_error *error)
{
    const Entry *stored = store_read(&pull->place, pull->arena);
    if (!check_replaceable(pull, stored, error)) {
        return false;
    }
    const berth_v1_HubSource *sound =
        stored && !berth_v1_Model_has_problem(stored->model) ? hub_source(stored) : NULL;
    /* A name that was chosen with --as does not say which quantization it holds. */
    bool would_do = sound && (!request->name || !*pull->source.quantization ||
                              is_in_any_case(pull->source.quantization,
                                             berth_v1_HubSource_quantization(sound)));
    berth_error unlisted;
    if (!hub_list(&pull->hub, would_do, would_do ? &unlisted : error)) {
        if (would_do) {
            const char *reason = berth_text_copy(pull->arena, berth_text(unlisted.message)).data;
            *result = (PullResult){stored->model, PULL_UNCHECKED, reason};
        }
        return would_do;
    }
    if (!select_files(&pull->hub, pull->source.quantization, &pull->selection, error)) {
        return false;
    }
    const char *print = fingerprint(&pull->selection, pull->arena);
    if (sound && berth_text_is(berth_v1_HubSource_fingerprint(sound), print)) {
        *result = (PullResult){stored->model, PULL_CURRENT, NULL};
        return folder_remove(pull->place.work, error); /* A kill may have left it. */
    }
    if (!check_ahead(pull, request, error) || !fetch(pull, print, error)) {
        return false;
    }
    stored = store_read(&pull->place, pull->arena);
    if (!stored) {
        return BERTH_FAIL(error, IO, "%s was removed during the pull", pull->place.folder);
    }
    *result = (PullResult){stored->model, PULL_FETCHED, NULL};
    return true;
}

bool pull_model(const PullRequest *request, upb_Arena *arena, PullResult *result,
                berth_error *error)
{
    Pull pull = {.arena = arena};
    const char *name = request->name ? request->name : request->source;
    if (!hub_parse_name(request->source, &pull.source, arena, error) ||
        !store_check_name(name, arena, error)) {
        return false;
    }
    pull.place = store_place(name, arena);
    pull.lock = lock_take(pull.place.lock, &request->progress,
                          "Waiting for another pull of this model", error);
    if (pull.lock < 0) {
        return false;
    }
    pull.hub = hub_open(pull.source.repository, &request->progress, arena);
    pull.origin = hub_origin(&pull.hub);
    bool ok = pull_locked(&pull, request, result, error);
    list_free(&pull.selection.files);
    hub_close(&pull.hub);
    close(pull.lock);
    return ok;
}

static bool remove_in(upb_Arena *arena, const char *name, berth_error *error)
{
    StorePlace place = store_place(name, arena);
    if (!store_check_name(name, arena, error) ||
        (!file_status(place.folder).is_folder && !file_status(place.work).is_folder)) {
        return BERTH_FAIL(error, MODEL_NOT_FOUND, "no stored model is named '%s'", name);
    }
    const char *busy = berth_text_format(arena, "'%s' is being pulled; stop that first", name).data;
    int lock = lock_take(place.lock, NULL, busy, error);
    if (lock < 0) {
        return false;
    }
    bool ok = stow_remove(&place, arena, error);
    close(lock);
    return ok;
}

bool pull_remove(const char *name, berth_error *error)
{
    upb_Arena *arena = upb_Arena_New();
    bool ok = remove_in(arena, name, error);
    upb_Arena_Free(arena);
    return ok;
}

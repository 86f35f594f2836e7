#include "pull/from_hub.h"

#include "model/checksum.h"
#include "model/names.h"
#include "pull/claim.h"
#include "pull/convert.h"
#include "pull/download.h"

typedef struct {
    upb_Arena *arena;
    HubName source;
    Claim claim;
    Hub hub;
    Origin origin;
    Selection selection;
    const char *python; /* The converter's, where it is needed. */
} Pull;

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
    bool ok = download_files(&pull->origin, &pull->selection.files, pull->claim.place.work, error);
    for (size_t i = 0; ok && i < pull->selection.files.count; i++) {
        const RemoteFile *file = pull->selection.files.items[i];
        ok = add_new_file(pull, files, download_path(pull->claim.place.work, file, pull->arena),
                          path_name(file->path),
                          is_hex(file->checksum, SHA256_DIGITS) ? file->checksum : NULL, error);
    }
    return ok;
}

static bool fetch_and_convert(Pull *pull, List *files, berth_error *error)
{
    Conversion conversion = {
        .python = pull->python, .work = pull->claim.place.work, .lock = pull->claim.lock};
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
        claim_stow(&pull->claim, &files, berth_text("gguf"), from, error);
    list_free(&files);
    return ok;
}

/* What can stop a pull before its long download. */
static bool check_ahead(Pull *pull, berth_error *error)
{
    if (pull->selection.needs_converting) {
        pull->python =
            convert_prepare(pull->selection.quantization, pull->hub.progress, pull->arena, error);
        if (!pull->python) {
            return false;
        }
    }
    if (!pull->claim.request->approve) {
        return true;
    }
    Preview preview = {.name = pull->claim.place.name, .is_optional = true, .may_convert = true};
    berth_error fault;
    bool is_made = preview_files(&preview, &pull->hub, &pull->selection, &fault);
    return claim_approve(&pull->claim, &preview, is_made ? NULL : &fault, error);
}

static bool pull_claimed(Pull *pull, berth_error *error)
{
    const Claim *claim = &pull->claim;
    const berth_v1_HubSource *stored = model_hub_source(claim->stored);
    /* A pull replaces only an older copy from the same repository. */
    if (claim->stored && !(stored && is_in_any_case(pull->source.repository,
                                                    berth_v1_HubSource_repository(stored)))) {
        return claim_refuse(claim, error);
    }
    const berth_v1_HubSource *sound = claim_is_sound(claim) ? stored : NULL;
    /* A name that was chosen with --as does not say which quantization it holds. */
    bool would_do = sound && (!claim->request->name || !*pull->source.quantization ||
                              is_in_any_case(pull->source.quantization,
                                             berth_v1_HubSource_quantization(sound)));
    berth_error unlisted;
    if (!hub_list(&pull->hub, would_do, would_do ? &unlisted : error)) {
        if (would_do) {
            const char *reason =
                berth_text_format(pull->arena, "the hub could not be asked for a newer one: %s",
                                  unlisted.message)
                    .data;
            *claim->result =
                (PullResult){.model = claim->stored, .outcome = PULL_UNCHECKED, .reason = reason};
        }
        return would_do;
    }
    if (!select_files(&pull->hub, pull->source.quantization, &pull->selection, error)) {
        return false;
    }
    const char *print = fingerprint(&pull->selection, pull->arena);
    if (sound && berth_text_is(berth_v1_HubSource_fingerprint(sound), print)) {
        return claim_keep(claim, error);
    }
    return check_ahead(pull, error) && fetch(pull, print, error);
}

bool pull_from_hub(const PullRequest *request, upb_Arena *arena, PullResult *result,
                   berth_error *error)
{
    Pull pull = {.arena = arena, .claim = {.request = request, .arena = arena, .result = result}};
    if (!hub_parse_name(request->source, &pull.source, arena, error) ||
        !claim_take(&pull.claim, request->name ? request->name : request->source, error)) {
        return false;
    }
    pull.hub = hub_open(pull.source.repository, &request->progress, arena);
    pull.origin = hub_origin(&pull.hub);
    bool ok = pull_claimed(&pull, error);
    list_free(&pull.selection.files);
    hub_close(&pull.hub);
    claim_release(&pull.claim);
    return ok;
}

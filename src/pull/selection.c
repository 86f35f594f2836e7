#include "pull/selection.h"

#include "base/files.h"
#include "base/text.h"
#include "model/file_name.h"
#include "pull/convert.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

/* Four bits give the most quality for their size. Failing that, more bits before fewer. */
static const char *const DEFAULT_ORDER[] = {
    "Q4_K_M", "Q4_K",   "Q4_K_XL", "Q4_K_S", "MXFP4",  "MXFP4_MOE", "IQ4_XS",
    "IQ4_NL", "Q4_0",   "Q4_1",    "Q5_K_M", "Q5_K_S", "Q5_0",      "Q6_K",
    "Q8_0",   "Q3_K_L", "Q3_K_M",  "F16",    "BF16",   "F32",
};

/* All that the converter gets to see: data, and never code or a pickle. */
static const char *const CONVERTER_INPUTS[] = {
    "model*.safetensors",
    "model.safetensors.index.json",
    "*config.json",
    "modules.json",
    "[0-9]_*/config.json",
    "tokenizer.json",
    "tokenizer.jsonl",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "tekken.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/*.jinja",
};

static RemoteFile *find_file(const Hub *hub, const char *path)
{
    for (size_t i = 0; i < hub->files.count; i++) {
        RemoteFile *file = hub->files.items[i];
        if (strcmp(file->path, path) == 0) {
            return file;
        }
    }
    return NULL;
}

/* Lower is better; SIZE_MAX is no match. `wanted` may also be any end of the file's name. */
static size_t rank(const FileName *name, const char *wanted, upb_Arena *arena)
{
    if (!*wanted) {
        size_t at = 0;
        while (at < COUNT_OF(DEFAULT_ORDER) && strcmp(DEFAULT_ORDER[at], name->quantization) != 0) {
            at++;
        }
        return at;
    }
    const char *stem = text_in_case(path_name(name->stem), toupper, arena);
    if (strcmp(name->quantization, wanted) == 0 || strcmp(stem, wanted) == 0) {
        return 0;
    }
    bool ends_so =
        text_ends_with(stem, wanted) && strchr("-.", stem[strlen(stem) - strlen(wanted) - 1]);
    return ends_so ? 1 : SIZE_MAX;
}

/* Of equals, the shortest path is the plain model: not a draft, a variant or a split copy. */
static const FileName *choose_weights(const List *names, const char *wanted, upb_Arena *arena)
{
    const FileName *best = NULL;
    size_t best_rank = SIZE_MAX;
    for (size_t i = 0; i < names->count; i++) {
        const FileName *name = names->items[i];
        size_t place = rank(name, wanted, arena);
        if (place < best_rank ||
            (best && place == best_rank && strlen(name->path) < strlen(best->path))) {
            best = name;
            best_rank = place;
        }
    }
    return best;
}

static const FileName *choose_projector(const List *projectors, const FileName *weights)
{
    const FileName *named = NULL;
    const FileName *any = NULL;
    for (size_t i = 0; i < projectors->count; i++) {
        const FileName *name = projectors->items[i];
        any = file_name_better_projector(name, any) ? name : any;
        if (strcmp(name->family, weights->family) == 0 && file_name_better_projector(name, named)) {
            named = name;
        }
    }
    return named ? named : any;
}

static bool fail_with_choices(const Hub *hub, const List *names, const char *wanted,
                              berth_error *error)
{
    berth_buffer choices = {0};
    berth_buffer_add_text(&choices, " ");
    for (size_t i = 0; i < names->count; i++) {
        const FileName *name = names->items[i];
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the list holds no NULL. */
        const char *word = *name->quantization ? name->quantization : path_name(name->stem);
        const char *listed = berth_text_format(hub->arena, " %s, ", word).data;
        if (!strstr(choices.data, listed)) {
            berth_buffer_add_text(&choices, listed + 1);
        }
    }
    BERTH_FAIL(error, MODEL_NOT_FOUND, "%s has no %s; it has%.*s", hub->repository, wanted,
               (int)(choices.size - strlen(", ")), choices.data);
    berth_buffer_free(&choices);
    return false;
}

static bool select_gguf(const Hub *hub, const List *names, const List *projectors,
                        const char *wanted, Selection *selection, berth_error *error)
{
    const FileName *weights = choose_weights(names, wanted, hub->arena);
    if (!weights) {
        return fail_with_choices(hub, names, wanted, error);
    }
    selection->quantization = weights->quantization;
    for (unsigned shard = 1; shard == 1 || shard <= weights->shards; shard++) {
        const char *path = file_name_of_shard(weights, shard, hub->arena);
        RemoteFile *file = find_file(hub, path);
        if (!file) {
            return BERTH_FAIL(error, BAD_MODEL, "%s lacks the shard %s", hub->repository, path);
        }
        list_add(&selection->files, file);
    }
    const FileName *projector = choose_projector(projectors, weights);
    if (projector) {
        list_add(&selection->files, find_file(hub, projector->path));
    }
    return true;
}

static bool select_safetensors(const Hub *hub, const char *wanted, Selection *selection,
                               berth_error *error)
{
    bool has_weights = false;
    for (size_t i = 0; i < hub->files.count; i++) {
        RemoteFile *file = hub->files.items[i];
        for (size_t j = 0; j < COUNT_OF(CONVERTER_INPUTS); j++) {
            if (fnmatch(CONVERTER_INPUTS[j], file->path, FNM_PATHNAME) == 0) {
                list_add(&selection->files, file);
                has_weights |= text_ends_with(file->path, ".safetensors");
                break;
            }
        }
    }
    if (!has_weights || !find_file(hub, "config.json")) {
        return BERTH_FAIL(error, UNSUPPORTED,
                          "%s has neither GGUF files nor model.safetensors with a config.json; "
                          "other weights, such as pickles, are not read",
                          hub->repository);
    }
    selection->needs_converting = true;
    selection->quantization = *wanted ? wanted : CONVERT_DEFAULT_QUANTIZATION;
    return convert_check_quantization(selection->quantization, error) ||
           berth_error_wrap(error, "%s has only safetensors", hub->repository);
}

bool select_files(const Hub *hub, const char *quantization, Selection *selection,
                  berth_error *error)
{
    List weights = {0};
    List projectors = {0};
    for (size_t i = 0; i < hub->files.count; i++) {
        FileName *name = file_name_parse(((RemoteFile *)hub->files.items[i])->path, hub->arena);
        bool is_calibration = !*name->quantization && strstr(name->family, "imatrix");
        if (strcmp(name->format, "gguf") == 0 && !is_calibration) {
            list_add(name->is_projector ? &projectors : &weights, name);
        }
    }
    const char *wanted = text_in_case(quantization, toupper, hub->arena);
    bool ok = weights.count ? select_gguf(hub, &weights, &projectors, wanted, selection, error)
                            : select_safetensors(hub, wanted, selection, error);
    for (size_t i = 0; ok && i < selection->files.count; i++) {
        ok = ((RemoteFile *)selection->files.items[i])->checksum || hub_fail_gated(hub, error);
    }
    list_free(&weights);
    list_free(&projectors);
    return ok;
}

int32_t selection_role(const Selection *selection, size_t at, upb_Arena *arena)
{
    const RemoteFile *file = selection->files.items[at];
    return at && file_name_parse(file->path, arena)->is_projector ? berth_v1_FILE_ROLE_PROJECTOR
                                                                  : berth_v1_FILE_ROLE_WEIGHTS;
}

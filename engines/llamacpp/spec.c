#include "spec.h"

static bool list_files(Spec *spec, const berth_v1_Model *model, berth_error *error)
{
    upb_Arena *arena = spec->arena;
    size_t count = 0;
    const berth_v1_ModelFile *const *files = berth_model_files(model, &count, arena);
    spec->shards = upb_Arena_Malloc(arena, (count + 1) * sizeof(char *));
    for (size_t i = 0; i < count; i++) {
        const char *path = berth_text_copy(arena, berth_v1_ModelFile_path(files[i])).data;
        if (berth_v1_ModelFile_role(files[i]) == berth_v1_FILE_ROLE_WEIGHTS) {
            spec->shards[spec->shard_count++] = path;
        } else if (berth_v1_ModelFile_role(files[i]) == berth_v1_FILE_ROLE_PROJECTOR) {
            spec->projector = path;
        }
    }
    return spec->shard_count || BERTH_FAIL(error, BAD_MODEL, "the model has no weights file");
}

bool spec_read(Spec *spec, berth_bytes bytes, berth_error *error)
{
    upb_Arena *arena = upb_Arena_New();
    *spec = (Spec){.arena = arena};
    berth_v1_ModelSpec *message = BERTH_DECODE(ModelSpec, bytes, arena);
    if (!message) {
        return BERTH_FAIL(error, INVALID_REQUEST, "the model's description is malformed");
    }
    spec->options = berth_v1_ModelSpec_mutable_options(message, arena);

    const upb_StringView *adapters =
        berth_v1_LoadOptions_adapters(spec->options, &spec->adapter_count);
    spec->adapters = upb_Arena_Malloc(arena, (spec->adapter_count + 1) * sizeof(char *));
    for (size_t i = 0; i < spec->adapter_count; i++) {
        spec->adapters[i] = berth_text_copy(arena, adapters[i]).data;
    }

    return list_files(spec, berth_v1_ModelSpec_mutable_model(message, arena), error);
}

bool spec_of_draft(const Spec *spec, Spec *draft, berth_error *error)
{
    const berth_v1_Model *model = berth_v1_LoadOptions_draft(spec->options);
    if (berth_v1_Model_has_problem(model)) {
        return BERTH_FAIL(error, INVALID_SETTING, "%.*s",
                          BERTH_TEXT_ARGS(berth_v1_Error_message(berth_v1_Model_problem(model))));
    }
    berth_v1_LoadOptions *options = BERTH_CLONE(LoadOptions, spec->options, spec->arena);
    berth_v1_LoadOptions_clear_draft(options);
    berth_v1_LoadOptions_clear_speculate(options);
    berth_v1_LoadOptions_set_parallel(options, 1);
    *draft = (Spec){.arena = spec->arena, .options = options};
    return list_files(draft, model, error);
}

void spec_free(Spec *spec)
{
    upb_Arena_Free(spec->arena);
}

#include "base/files.h"
#include "base/log.h"
#include "base/settings.h"
#include "cli/command.h"
#include "cli/output.h"
#include "model/catalog.h"
#include "pull/pull.h"
#include "trust/membership.h"

#define NEVER_DELETED "Berth uses your own files in place, and never deletes them"

/* Says what `name` is, given that it is not the full name of a stored model. */
static void explain_refusal(Invocation *invocation, const char *name, berth_error *error)
{
    upb_Arena *arena = invocation->arena;
    berth_v1_Settings *settings = settings_load(invocation->settings, NULL, arena, error);
    size_t count = 0;
    const upb_StringView *folders =
        settings ? berth_v1_Settings_model_folders(settings, &count) : NULL;
    Catalog *catalog = settings ? catalog_open(folders, count, error) : NULL;
    const berth_v1_Model *model =
        catalog ? catalog_find(catalog, berth_text(name), arena, error) : NULL;
    catalog_close(catalog);

    const berth_v1_ModelSource *source = model ? berth_v1_Model_source(model) : NULL;
    if (source && berth_v1_ModelSource_has_folder(source)) {
        const berth_v1_ModelFile *first = berth_model_files(model, &count, arena)[0];
        BERTH_FAIL(error, FORBIDDEN, "'%s' is %.*s; " NEVER_DELETED, name,
                   BERTH_TEXT_ARGS(berth_v1_ModelFile_path(first)));
    } else if (model) {
        BERTH_FAIL(error, MODEL_NOT_FOUND, "to remove '%.*s', give that full name",
                   BERTH_TEXT_ARGS(berth_v1_Model_name(model)));
    } else if (file_status(name).exists) {
        BERTH_FAIL(error, FORBIDDEN, "'%s' is a path, not a stored model; " NEVER_DELETED, name);
    } else if (file_status(membership_folder(arena)).exists) {
        berth_error_wrap(error, "on this machine");
    }
}

static bool run(Invocation *invocation)
{
    bool removed_all = true;
    for (size_t i = 0; i < invocation->operand_count; i++) {
        const char *name = invocation->operands[i];
        berth_error error;
        if (pull_remove(name, &error)) {
            print_line("Removed %s", name);
            continue;
        }
        if (error.code == berth_v1_ERROR_CODE_MODEL_NOT_FOUND) {
            explain_refusal(invocation, name, &error);
        }
        log_error("%s", error.message);
        removed_all = false;
    }
    return removed_all;
}

const Command RM_COMMAND = {
    .name = "rm",
    .operands = "MODEL...",
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Remove pulled models",
    .flags = (const Flag[]){FLAG_MODELS, {0}},
    .run = run,
};

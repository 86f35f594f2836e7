#include "base/settings.h"

#include "base/fields.h"
#include "base/files.h"
#include "base/sampling.h"
#include "base/sockets.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

static const char DEFAULTS[] = "listen: 127.0.0.1:7711\n"
                               "device: auto\n"
                               "speculate: true\n"
                               "max_loaded: 4\n"
                               "idle_seconds: 15m\n"
                               "max_body_bytes: 64MiB\n"
                               "max_nesting: 64\n"
                               "max_connections: 4096\n"
                               "max_waiting: 1024\n"
                               "body_budget_bytes: 512MiB\n"
                               "keep_alive_seconds: 10s\n"
                               "hang_seconds: 5m\n"
                               "drain_seconds: 30s\n"
                               "peer_timeout_seconds: 5s\n";

/* As a block, `models` holds each model's settings. As a flag or a list, it names folders. */
static const char *field_for(const char *name)
{
    return strcmp(name, "models") == 0 ? "model_folders" : name;
}

bool settings_set_flag(berth_v1_Settings *flags, const char *name, const char *value,
                       upb_Arena *arena, berth_error *error)
{
    const upb_FieldDef *field = field_find(schema_message("Settings"), field_for(name), error);
    return field && field_set(UPB_UPCAST(flags), field, value, arena, error);
}

const char *settings_path(upb_Arena *arena)
{
    return path_join(arena, berth_home(arena), "config.yaml");
}

/* No shell has seen the paths in a file: "~" and relative paths are resolved here. */
static void anchor_paths(upb_StringView *paths, size_t count, upb_Arena *arena)
{
    char user[4096] = "";
    size_t size = sizeof user;
    uv_os_homedir(user, &size);
    for (size_t i = 0; i < count; i++) {
        const char *path = paths[i].data;
        if (strncmp(path, "~/", 2) == 0) {
            paths[i] = berth_text(path_join(arena, user, path + 2));
        } else if (path[0] != '/') {
            paths[i] = berth_text(path_join(arena, berth_home(arena), path));
        }
    }
}

static bool read_file(berth_v1_Settings *settings, upb_Arena *arena, berth_error *error)
{
    const char *path = settings_path(arena);
    if (!file_status(path).exists) {
        return true;
    }
    berth_buffer text = {0};
    bool ok = file_read(path, &text, error) &&
              (fields_from_yaml(UPB_UPCAST(settings), schema_message("Settings"),
                                berth_buffer_bytes(&text), field_for, arena, error) ||
               berth_error_wrap(error, "%s", path));
    berth_buffer_free(&text);
    size_t count = 0;
    upb_StringView *paths = berth_v1_Settings_mutable_model_folders(settings, &count);
    anchor_paths(paths, count, arena);
    paths = berth_v1_Settings_mutable_plugins(settings, &count);
    anchor_paths(paths, count, arena);
    upb_StringView name;
    const berth_v1_ModelSettings *model = NULL;
    for (size_t at = kUpb_Map_Begin; berth_v1_Settings_models_next(settings, &name, &model, &at);) {
        paths = berth_v1_ModelSettings_mutable_adapters((berth_v1_ModelSettings *)model, &count);
        anchor_paths(paths, count, arena);
    }
    return ok;
}

static bool read_variable(berth_v1_Settings *settings, const upb_FieldDef *field, upb_Arena *arena,
                          berth_error *error)
{
    const char *flag = upb_FieldDef_Name(field);
    char *variable = (char *)berth_text_format(arena, "BERTH_%s", flag).data;
    for (char *letter = variable; *letter; letter++) {
        *letter = (char)toupper((unsigned char)*letter);
    }
    char *value = (char *)berth_text_copy(arena, berth_text(getenv(variable))).data;
    bool holds_paths = strcmp(flag, "models") == 0 || strcmp(flag, "plugins") == 0;
    const char *separator = holds_paths ? ":" : upb_FieldDef_IsRepeated(field) ? ", " : "";
    char *rest = NULL;
    for (char *item = strtok_r(value, separator, &rest); item;
         item = strtok_r(NULL, separator, &rest)) {
        if (!settings_set_flag(settings, flag, item, arena, error)) {
            return berth_error_wrap(error, "%s", variable);
        }
    }
    return true;
}

static bool read_variables(berth_v1_Settings *settings, upb_Arena *arena, berth_error *error)
{
    const upb_MessageDef *type = schema_message("Settings");
    for (int i = 0; i < upb_MessageDef_FieldCount(type); i++) {
        if (!read_variable(settings, upb_MessageDef_Field(type, i), arena, error)) {
            return false;
        }
    }
    return true;
}

static bool in_range(const char *name, double value, double least, double most, berth_error *error)
{
    return (value >= least && value <= most) ||
           BERTH_FAIL(error, INVALID_SETTING, "%s is %.15g, but must be from %.15g to %.15g", name,
                      value, least, most);
}

#define CHECK(type, message, field, least, most) \
    (!berth_v1_##type##_has_##field(message) ||  \
     in_range(#field, (double)berth_v1_##type##_##field(message), least, most, error))

bool settings_check_model(const berth_v1_ModelSettings *model, berth_error *error)
{
    upb_StringView cache = berth_v1_ModelSettings_cache_type(model);
    if (cache.size && !berth_text_is(cache, "f16") && !berth_text_is(cache, "q8_0") &&
        !berth_text_is(cache, "q4_0")) {
        return BERTH_FAIL(error, INVALID_SETTING, "cache_type is '%.*s', not f16, q8_0 or q4_0",
                          BERTH_TEXT_ARGS(cache));
    }
    return CHECK(ModelSettings, model, context, 16, 1 << 24) &&
           CHECK(ModelSettings, model, parallel, 1, 128) &&
           CHECK(ModelSettings, model, threads, 1, 512) &&
           CHECK(ModelSettings, model, idle_seconds, 0, 1e9) &&
           sampling_check(berth_v1_ModelSettings_sampling(model), error);
}

static bool check(const berth_v1_Settings *settings, upb_Arena *arena, berth_error *error)
{
    if (!settings_check_model(settings_for_model(settings, NULL, arena), error)) {
        return false;
    }
    upb_StringView name;
    const berth_v1_ModelSettings *model = NULL;
    for (size_t at = kUpb_Map_Begin; berth_v1_Settings_models_next(settings, &name, &model, &at);) {
        if (!settings_check_model(model, error)) {
            return BERTH_FAIL(error, INVALID_SETTING, "%s: models: %.*s: %s", settings_path(arena),
                              BERTH_TEXT_ARGS(name), error->message);
        }
    }
    return CHECK(Settings, settings, max_loaded, 1, 1024) &&
           CHECK(Settings, settings, max_body_bytes, 1024, 1 << 30) &&
           CHECK(Settings, settings, max_nesting, 8, 1024) &&
           CHECK(Settings, settings, max_connections, 1, 1 << 20) &&
           CHECK(Settings, settings, hang_seconds, 0.1, 1e9) &&
           CHECK(Settings, settings, drain_seconds, 0, 1e6) &&
           CHECK(Settings, settings, peer_timeout_seconds, 0.2, 600) &&
           CHECK(Settings, settings, keep_alive_seconds, 0.01, 3600) &&
           CHECK(Settings, settings, body_budget_bytes,
                 (double)berth_v1_Settings_max_body_bytes(settings), 0x1p40);
}

berth_v1_Settings *settings_load(const berth_v1_Settings *flags, const berth_v1_Settings *defaults,
                                 upb_Arena *arena, berth_error *error)
{
    const upb_MessageDef *type = schema_message("Settings");
    berth_v1_Settings *settings = berth_v1_Settings_new(arena);
    berth_v1_Settings *file = berth_v1_Settings_new(arena);
    berth_v1_Settings *variables = berth_v1_Settings_new(arena);
    berth_bytes usual = {DEFAULTS, strlen(DEFAULTS)};
    if (!fields_from_yaml(UPB_UPCAST(settings), type, usual, field_for, arena, error) ||
        !read_file(file, arena, error) || !read_variables(variables, arena, error)) {
        return NULL;
    }
    berth_v1_Settings_set_name(settings, berth_text(machine_name(arena)));

    const berth_v1_Settings *layers[] = {BERTH_CLONE(Settings, defaults, arena), file, variables,
                                         BERTH_CLONE(Settings, flags, arena)};
    for (size_t i = 0; i < COUNT_OF(layers); i++) {
        fields_overlay(UPB_UPCAST(settings), UPB_UPCAST(layers[i]), type, arena);
    }
    return check(settings, arena, error) ? settings : NULL;
}

#define INHERIT(field)                                                                           \
    if (!berth_v1_ModelSettings_has_##field(model) && berth_v1_Settings_has_##field(settings)) { \
        berth_v1_ModelSettings_set_##field(model, berth_v1_Settings_##field(settings));          \
    }

berth_v1_ModelSettings *settings_for_model(const berth_v1_Settings *settings, const char *key,
                                           upb_Arena *arena)
{
    berth_v1_ModelSettings *block = NULL;
    if (key) {
        berth_v1_Settings_models_get(settings, berth_text(key), &block);
    }
    berth_v1_ModelSettings *model = BERTH_CLONE(ModelSettings, block, arena);
    INHERIT(context)
    INHERIT(device)
    INHERIT(threads)
    INHERIT(speculate)
    /* Whoever preloads a model wants it there for the first request, however late that comes. */
    if (!berth_v1_ModelSettings_preload(model)) {
        INHERIT(idle_seconds)
    }
    return model;
}

#include "plugin/loader.h"

#include "base/files.h"
#include "base/install.h"
#include "base/log.h"
#include "base/text.h"
#include "hardware/hardware.h"

berth_bytes check_request_here(bool list_devices, upb_Arena *arena)
{
    berth_v1_CheckRequest *request = berth_v1_CheckRequest_new(arena);
    berth_v1_CheckRequest_set_hardware(request, hardware_profile(false, arena));
    berth_v1_CheckRequest_set_list_devices(request, list_devices);
    return BERTH_ENCODE(CheckRequest, request, arena);
}

/* `descriptor` is NULL where it has to be found at `source`. */
static bool add(const Loader *loader, const char *source, const berth_engine *descriptor,
                berth_error *error)
{
    Engine *known = registry_find_source(loader->registry, source);
    /* One that never passed its check gets another try: the file may have been mended. */
    if (known && berth_v1_EngineInfo_has_check(known->info)) {
        return engine_is_usable(known, error);
    }
    if (known) {
        registry_remove(loader->registry, known, error);
    }

    upb_Arena *arena = upb_Arena_New();
    berth_bytes request = check_request_here(true, arena);
    Plugin *plugin = NULL;
    const berth_v1_EngineInfo *info = NULL;
    if (loader->elsewhere && !descriptor) {
        info = loader->elsewhere(source, request, arena);
    } else {
        plugin = descriptor ? plugin_adopt(descriptor, error) : plugin_open(source, error);
        info = plugin ? plugin_describe(plugin, request, arena)
                      : plugin_describe_failure(error, arena);
    }
    bool usable = registry_add(loader->registry, source, info, plugin, error);
    upb_Arena_Free(arena);
    return usable;
}

void loader_log_problem(const berth_error *problem)
{
    log_line(problem->code == berth_v1_ERROR_CODE_DECLINED ? BERTH_LOG_DEBUG : BERTH_LOG_WARNING,
             "%s", problem->message);
}

static void add_or_log(const Loader *loader, const char *source)
{
    berth_error error;
    if (!add(loader, source, NULL, &error)) {
        loader_log_problem(&error);
    }
}

static bool load_folder(const Loader *loader, const char *folder, upb_Arena *arena,
                        berth_error *error)
{
    List names = {0};
    bool ok = folder_list(folder, arena, &names, error);
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (name[0] != '.' && text_ends_with(name, ".so")) {
            berth_error ignored;
            const char *path = path_join(arena, folder, name);
            const char *resolved = path_resolve(arena, path, &ignored);
            add_or_log(loader, resolved ? resolved : path);
        }
    }
    list_free(&names);
    return ok;
}

bool loader_load(const Loader *loader, const char *path, berth_error *error)
{
    upb_Arena *arena = upb_Arena_New();
    const char *source = path_resolve(arena, path, error);
    bool ok = source && (file_status(source).is_folder ? load_folder(loader, source, arena, error)
                                                       : add(loader, source, NULL, error));
    upb_Arena_Free(arena);
    return ok;
}

bool loader_unload(const Loader *loader, const char *path, berth_error *error)
{
    upb_Arena *arena = upb_Arena_New();
    berth_error ignored;
    const char *source = path_resolve(arena, path, &ignored);
    Engine *engine = registry_find_source(loader->registry, source ? source : path);
    upb_Arena_Free(arena);
    return engine ? registry_remove(loader->registry, engine, error)
                  : BERTH_FAIL(error, NOT_FOUND, "the plugin %s is not loaded", path);
}

void loader_load_shipped(const Loader *loader)
{
    upb_Arena *arena = upb_Arena_New();
    for (const PluginEntry *entry = STATIC_ENGINES; *entry; entry++) {
        add_or_log(loader, berth_text_format(arena, BUILTIN_PREFIX "%s", (*entry)()->name).data);
    }
    const char *folder = install_path(arena, "lib/berth/engines");
    berth_error error;
    if (file_status(folder).exists && !loader_load(loader, folder, &error)) {
        log_warning("%s", error.message);
    }
    upb_Arena_Free(arena);
}

bool loader_register(const Loader *loader, const berth_engine *descriptor, berth_error *error)
{
    if (!descriptor) {
        return BERTH_FAIL(error, BAD_PLUGIN, "the descriptor is NULL");
    }
    berth_buffer source = {0};
    berth_buffer_format(&source, "descriptor:%p", (const void *)descriptor);
    bool ok = add(loader, source.data, descriptor, error);
    berth_buffer_free(&source);
    return ok;
}

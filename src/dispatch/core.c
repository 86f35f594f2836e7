#include "dispatch/core.h"

#include "base/log.h"
#include "base/settings.h"
#include "dispatch/place.h"

#include <stdlib.h>

enum { SETTINGS_CHECK_MS = 2000 };

static void tick_bus(void *owner)
{
    Core *core = owner;
    uint64_t now = uv_now(core->loop);
    uint64_t next = bus_tick(core->bus, now);
    if (next != BUS_NEVER) {
        deferred_ask_in(core->bus_clock, next - now);
    }
}

static void wake_bus(void *owner)
{
    deferred_ask(((Core *)owner)->bus_clock);
}

static void preload(Core *core)
{
    upb_Arena *arena = upb_Arena_New();
    upb_StringView name;
    const berth_v1_ModelSettings *block = NULL;
    for (size_t at = kUpb_Map_Begin;
         core->preloads && berth_v1_Settings_models_next(core->settings, &name, &block, &at);) {
        berth_error error;
        FitQuestion question;
        const berth_v1_Model *model = catalog_find(core->catalog, name, arena, &error);
        if (!model || (berth_v1_ModelSettings_preload(block) &&
                       !place_model(core, model, &question, arena, &error))) {
            log_warning("%s: models: %s", core->settings_file, error.message);
        } else if (berth_v1_ModelSettings_preload(block)) {
            node_preload(core->node, &question);
        }
    }
    upb_Arena_Free(arena);
}

static bool load_settings(Core *core, berth_error *error)
{
    upb_Arena *arena = upb_Arena_New();
    core->settings_status = file_status(core->settings_file);
    const berth_v1_Settings *settings = settings_load(core->flags, arena, error);
    upb_Arena *unused = settings ? core->settings_arena : arena;
    if (settings) {
        core->settings = settings;
        core->settings_arena = arena;
    }
    if (unused) {
        upb_Arena_Free(unused);
    }
    return settings != NULL;
}

void core_refresh_settings(Core *core)
{
    FileStatus status = file_status(core->settings_file);
    if (status.size == core->settings_status.size &&
        status.modified_unix_nanos == core->settings_status.modified_unix_nanos) {
        return;
    }
    berth_error error;
    if (load_settings(core, &error)) {
        log_info("read %s again", core->settings_file);
        node_configure(core->node, core->settings);
        preload(core);
    } else {
        log_error("%s; the earlier settings stay in force", error.message);
    }
}

static bool on_settings_tick(void *owner, const berth_v1_Publication *tick)
{
    core_refresh_settings(owner);
    return true;
}

void core_start_preloading(Core *core)
{
    core->preloads = true;
    preload(core);
    bus_follow(core->bus, NULL, berth_v1_CADENCE_PERIODIC, SETTINGS_CHECK_MS, on_settings_tick,
               core);
}

void core_note_engines(Core *core)
{
    for (size_t i = 0; i < core->registry.engines.count; i++) {
        const Engine *engine = core->registry.engines.items[i];
        const berth_v1_Capabilities *can = berth_v1_EngineInfo_capabilities(engine->info);
        for (int native = 0; can && native < 2; native++) {
            size_t count = 0;
            const upb_StringView *formats =
                native ? berth_v1_Capabilities_native_formats(can, &count)
                       : berth_v1_Capabilities_readable_formats(can, &count);
            for (size_t j = 0; j < count; j++) {
                catalog_add_format(core->catalog, formats[j]);
            }
        }
    }
}

static bool load_engines(Core *core, berth_error *error)
{
    core->loader.registry = &core->registry;
    core->loader.elsewhere = berth_v1_Settings_workers(core->settings) ? describe_in_worker : NULL;
    loader_load_shipped(&core->loader);
    size_t count = 0;
    const upb_StringView *paths = berth_v1_Settings_plugins(core->settings, &count);
    for (size_t i = 0; i < count; i++) {
        if (loader_load(&core->loader, berth_text_copy(core->arena, paths[i]).data, error)) {
            continue;
        }
        /* A plugin's own trouble is listed by `berth engines`. A wrong path would not be. */
        if (error->code == berth_v1_ERROR_CODE_IO ||
            error->code == berth_v1_ERROR_CODE_UNSUPPORTED) {
            return false;
        }
        loader_log_problem(error);
    }
    core_note_engines(core);
    return true;
}

Core *core_open(uv_loop_t *loop, const berth_v1_Settings *flags, berth_error *error)
{
    Core *core = BERTH_NEW(Core);
    *core = (Core){.loop = loop, .arena = upb_Arena_New()};
    core->flags = BERTH_CLONE(Settings, flags, core->arena);
    core->settings_file = settings_path(core->arena);
    if (load_settings(core, error)) {
        if (berth_v1_Settings_verbose(core->settings)) {
            log_set_level(BERTH_LOG_DEBUG);
        }
        size_t count = 0;
        const upb_StringView *folders = berth_v1_Settings_model_folders(core->settings, &count);
        core->catalog = catalog_open(folders, count, error);
    }
    core->trust = core->catalog ? trust_open(error) : NULL;
    if (!core->trust || !load_engines(core, error)) {
        core_close(core);
        return NULL;
    }
    uv_update_time(loop);
    core->bus_clock = deferred_open(loop, tick_bus, core);
    core->bus = bus_open(wake_bus, core);
    core->node = node_open(loop, core->bus);
    node_configure(core->node, core->settings);
    return core;
}

void core_stop(Core *core)
{
    core->preloads = false;
    node_stop(core->node);
    while (!node_is_stopped(core->node)) {
        uv_run(core->loop, UV_RUN_NOWAIT);
        uv_sleep(1);
    }
}

void core_close(Core *core)
{
    if (core->node) {
        node_close(core->node);
        bus_close(core->bus);
        deferred_close(core->bus_clock);
    }
    if (core->catalog) {
        catalog_close(core->catalog);
    }
    if (core->settings_arena) {
        upb_Arena_Free(core->settings_arena);
    }
    trust_close(core->trust);
    registry_clear(&core->registry);
    upb_Arena_Free(core->arena);
    free(core);
}

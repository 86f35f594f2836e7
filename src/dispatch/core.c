#include "dispatch/core.h"

#include "base/log.h"
#include "base/settings.h"
#include "dispatch/call.h"
#include "dispatch/member.h"
#include "dispatch/offers.h"
#include "dispatch/place.h"
#include "grid/address.h"

#include <math.h>
#include <stdlib.h>

enum { FILE_CHECK_MS = 1000, WAIT_STEP_MS = 2, STOP_PATIENCE_SECONDS = 1 };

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

static berth_v1_Settings *own_defaults(const Core *core, upb_Arena *arena)
{
    berth_v1_Settings *defaults = berth_v1_Settings_new(arena);
    const berth_v1_Identity *identity = trust_identity(core->trust);
    if (identity) {
        berth_v1_Settings_set_name(defaults,
                                   berth_v1_Member_name(berth_v1_Identity_member(identity)));
    }
    if (core->role == CORE_DAEMON) {
        berth_v1_Settings_set_grid(defaults, true);
        berth_v1_Settings_set_grid_listen(defaults, berth_text(USUAL_GRID_LISTEN));
    }
    return defaults;
}

static bool load_settings(Core *core, berth_error *error)
{
    upb_Arena *arena = upb_Arena_New();
    core->settings_status = file_status(core->settings_file);
    core->trust_revision = trust_revision(core->trust);
    berth_v1_Settings *settings =
        settings_load(core->flags, own_defaults(core, arena), arena, error);
    /* The address in config.yaml is the daemon's. */
    if (settings && core->role == CORE_EMBEDDED &&
        !berth_v1_Settings_has_grid_listen(core->flags)) {
        berth_v1_Settings_clear_grid_listen(settings);
    }
    /* The other nodes know it by the name that it entered with. */
    if (settings && core->grid && grid_is_current(core->grid)) {
        berth_v1_Settings_set_name(settings,
                                   berth_text_copy(arena, berth_v1_Settings_name(core->settings)));
    }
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
    bool is_edited = status.size != core->settings_status.size ||
                     status.modified_unix_nanos != core->settings_status.modified_unix_nanos;
    if (!is_edited && core->trust_revision == trust_revision(core->trust)) {
        return;
    }
    berth_error error;
    if (!load_settings(core, &error)) {
        log_error("%s; the earlier settings stay in force", error.message);
        return;
    }
    node_configure(core->node, core->settings);
    if (is_edited) {
        log_info("read %s again", core->settings_file);
        preload(core);
    }
    if (is_edited && core->offers) {
        offers_doubt(core->offers);
    }
}

static bool on_file_tick(void *owner, const berth_v1_Publication *tick)
{
    Core *core = owner;
    if (core->phase != CORE_RUNNING) {
        return true;
    }
    trust_refresh(core->trust);
    core_refresh_settings(core);
    berth_error error;
    bool ok = member_follow(core, &error);
    if (!ok && !core->has_told_of_grid) {
        log_error("grid: %s", error.message);
    }
    core->has_told_of_grid = !ok;
    return true;
}

static void on_wait_step(uv_timer_t *timer)
{
}

static void free_timer(uv_handle_t *timer)
{
    free(timer);
}

static void run_while(Core *core, Condition goes_on, double seconds)
{
    uv_timer_t *timer = BERTH_NEW(uv_timer_t);
    uv_timer_init(core->loop, timer);
    uv_timer_start(timer, on_wait_step, WAIT_STEP_MS, WAIT_STEP_MS);
    for (uint64_t start = uv_hrtime();
         goes_on.holds(goes_on.subject) && (double)(uv_hrtime() - start) < seconds * 1e9;) {
        uv_run(core->loop, UV_RUN_ONCE);
    }
    uv_close((uv_handle_t *)timer, free_timer);
}

static bool is_settling(const void *subject)
{
    const Core *core = subject;
    return core->grid && grid_is_settling(core->grid);
}

static bool has_calls(const void *core)
{
    return ((const Core *)core)->calls.count > 0;
}

static bool has_work(const void *core)
{
    return has_calls(core) || !node_is_stopped(((const Core *)core)->node);
}

typedef struct {
    const Core *core;
    Condition front_is_sending;
} Drain;

/* A call ends before its last bytes have left. */
static bool is_draining(const void *subject)
{
    const Drain *drain = subject;
    const Core *core = drain->core;
    return has_calls(core) || (core->grid && grid_is_sending(core->grid)) ||
           drain->front_is_sending.holds(drain->front_is_sending.subject);
}

void core_start_preloading(Core *core)
{
    core->preloads = true;
    preload(core);
}

void core_note_engines(Core *core)
{
    if (core->offers) {
        offers_doubt(core->offers);
    }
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

Core *core_open(uv_loop_t *loop, const berth_v1_Settings *flags, CoreRole role, berth_error *error)
{
    Core *core = BERTH_NEW(Core);
    *core = (Core){.loop = loop, .role = role, .arena = upb_Arena_New()};
    core->flags = BERTH_CLONE(Settings, flags, core->arena);
    core->settings_file = settings_path(core->arena);
    core->trust = trust_open(error);
    if (core->trust && load_settings(core, error)) {
        if (berth_v1_Settings_verbose(core->settings)) {
            log_set_level(BERTH_LOG_DEBUG);
        }
        size_t count = 0;
        const upb_StringView *folders = berth_v1_Settings_model_folders(core->settings, &count);
        core->catalog = catalog_open(folders, count, error);
    }
    if (!core->catalog || !load_engines(core, error)) {
        core_close(core);
        return NULL;
    }
    uv_update_time(loop);
    core->bus_clock = deferred_open(loop, tick_bus, core);
    core->bus = bus_open(wake_bus, core);
    core->node = node_open(loop, core->bus);
    node_configure(core->node, core->settings);
    if (!member_follow(core, error)) {
        core_stop(core);
        core_close(core);
        uv_run(loop, UV_RUN_DEFAULT);
        return NULL;
    }
    if (role == CORE_DAEMON || berth_v1_Settings_grid(core->settings)) {
        bus_follow(core->bus, NULL, berth_v1_CADENCE_PERIODIC, FILE_CHECK_MS, on_file_tick, core);
    }
    if (role == CORE_EMBEDDED) {
        run_while(core, (Condition){is_settling, core}, INFINITY);
    }
    return core;
}

void core_drain(Core *core, Condition front_is_sending)
{
    core->phase = CORE_DRAINING;
    core->preloads = false;
    if (core->grid) {
        grid_note_change(core->grid);
    }
    run_while(core, (Condition){is_draining, &(Drain){core, front_is_sending}},
              berth_v1_Settings_drain_seconds(core->settings));
}

void core_stop(Core *core)
{
    core->phase = CORE_STOPPING;
    core->preloads = false;
    calls_reconsider(core);
    node_stop(core->node);
    /* First, so that other nodes hear that their streams here were stopped, and not lost. */
    run_while(core, (Condition){has_calls, core}, STOP_PATIENCE_SECONDS);
    member_leave(core);
    run_while(core, (Condition){has_work, core}, INFINITY);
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
    list_free(&core->calls);
    trust_close(core->trust);
    registry_clear(&core->registry);
    upb_Arena_Free(core->arena);
    free(core);
}

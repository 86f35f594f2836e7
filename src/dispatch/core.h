/* One running Berth: its settings, models, engines, bus and node. The HTTP server and the C API
 * are two fronts on it. Everything here belongs to the loop's thread. */
#pragma once

#include "base/files.h"
#include "model/catalog.h"
#include "node/node.h"
#include "plugin/loader.h"
#include "trust/trust.h"

typedef struct {
    uv_loop_t *loop;
    const berth_v1_Settings *settings; /* Until control returns to the loop, or the next request. */
    Registry registry;
    Loader loader;
    Catalog *catalog;
    Trust *trust;
    Bus *bus;
    Node *node;

    upb_Arena *arena;
    upb_Arena *settings_arena;
    const berth_v1_Settings *flags;
    const char *settings_file;
    FileStatus settings_status;
    bool preloads;
    Deferred *bus_clock;
} Core;

/* `flags` outrank the variables and config.yaml. It blocks while the engines are checked. */
Core *core_open(uv_loop_t *loop, const berth_v1_Settings *flags, berth_error *error);

/* Loads the models marked `preload`, now and whenever config.yaml changes. */
void core_start_preloading(Core *core);

/* Ends every request and query, by running the loop. Call it from outside uv_run(). */
void core_stop(Core *core);
/* After core_stop(). Run the loop once more, for its handles to close. */
void core_close(Core *core);

/* Tells the catalog the engines' formats. Call it after a change to the registry. */
void core_note_engines(Core *core);

/* Reads config.yaml again if it has changed. A faulty one is logged, and the old settings stay. */
void core_refresh_settings(Core *core);

/* One running Berth: its settings, models, engines, bus and node. The HTTP server and the C API
 * are two fronts on it. Everything here belongs to the loop's thread. */
#pragma once

#include "base/files.h"
#include "grid/grid.h"
#include "model/catalog.h"
#include "node/node.h"
#include "plugin/loader.h"
#include "trust/trust.h"

typedef struct Offers Offers;

/* A daemon serves its grid unless its owner says no. Any other program must ask for the grid. */
typedef enum { CORE_EMBEDDED, CORE_DAEMON } CoreRole;
typedef enum { CORE_RUNNING, CORE_DRAINING, CORE_STOPPING } CorePhase;

typedef struct {
    uv_loop_t *loop;
    const berth_v1_Settings *settings; /* Until control returns to the loop, or the next request. */
    Registry registry;
    Loader loader;
    Catalog *catalog;
    Trust *trust;
    Bus *bus;
    Node *node;
    Grid *grid; /* NULL outside a grid, as is the next. */
    Offers *offers;
    List calls;
    CorePhase phase;

    CoreRole role;
    uint64_t trust_revision; /* As the settings found it. */
    bool has_told_of_grid;   /* Why it could not be entered. */
    upb_Arena *arena;
    upb_Arena *settings_arena;
    const berth_v1_Settings *flags;
    const char *settings_file;
    FileStatus settings_status;
    bool preloads;
    Deferred *bus_clock;
} Core;

/* `flags` outrank the variables and config.yaml. It blocks while the engines are checked; and
 * an embedded one, by running the loop, until the nodes of its grid have answered. */
Core *core_open(uv_loop_t *loop, const berth_v1_Settings *flags, CoreRole role, berth_error *error);

/* Loads the models marked `preload`, now and whenever config.yaml changes. */
void core_start_preloading(Core *core);

typedef struct {
    bool (*holds)(const void *subject);
    const void *subject;
} Condition;

/* Takes no more requests, and runs the loop until those that are open have moved or been answered
 * in full, or `drain_seconds` have passed. Call it from outside uv_run(). */
void core_drain(Core *core, Condition front_is_sending);
/* Ends every request and query, by running the loop. Call it from outside uv_run(). */
void core_stop(Core *core);
/* After core_stop(). Run the loop once more, for its handles to close. */
void core_close(Core *core);

/* Tells the catalog the engines' formats. Call it after a change to the registry. */
void core_note_engines(Core *core);

/* Reads config.yaml again if it has changed. A faulty one is logged, and the old settings stay. */
void core_refresh_settings(Core *core);

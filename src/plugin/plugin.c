#include "plugin/plugin.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <uv.h>

struct Plugin {
    berth_engine engine;
    uv_lib_t library; /* Its handle is NULL for an engine that was linked in. */
    atomic_int holders;
};

static const char *missing_part(const berth_engine *engine)
{
    const struct {
        const char *name;
        bool present;
    } parts[] = {
        {"version", engine->version}, {"kinds", engine->kinds && engine->kinds[0]},
        {"check", engine->check},     {"inspect", engine->inspect},
        {"load", engine->load},       {"unload", engine->unload},
        {"open", engine->open},       {"resume", engine->resume},
        {"cancel", engine->cancel},   {"close", engine->close},
    };
    for (size_t i = 0; i < sizeof parts / sizeof parts[0]; i++) {
        if (!parts[i].present) {
            return parts[i].name;
        }
    }
    return NULL;
}

static bool check_descriptor(const berth_engine *engine, berth_error *error)
{
    const char *name = engine->name;
    if (!name || !*name || name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_")]) {
        return BERTH_FAIL(error, BAD_PLUGIN,
                          "an engine's name must be lower-case letters, digits, '-' and '_'");
    }
    const char *missing = missing_part(engine);
    return !missing ||
           BERTH_FAIL(error, BAD_PLUGIN, "the descriptor of engine %s lacks '%s'", name, missing);
}

Plugin *plugin_adopt(const berth_engine *descriptor, berth_error *error)
{
    if (!descriptor) {
        BERTH_FAIL(error, BAD_PLUGIN, "the plugin gave no descriptor");
        return NULL;
    }
    if (descriptor->abi_major != BERTH_ABI_MAJOR) {
        BERTH_FAIL(error, ABI_MISMATCH,
                   "the plugin was built for engine ABI %u.%u, but this Berth has ABI %u.%u; "
                   "rebuild the plugin",
                   descriptor->abi_major, descriptor->abi_minor, BERTH_ABI_MAJOR, BERTH_ABI_MINOR);
        return NULL;
    }
    berth_engine engine = {0};
    memcpy(&engine, descriptor, MIN(descriptor->size, sizeof engine));
    if (!check_descriptor(&engine, error)) {
        return NULL;
    }
    Plugin *plugin = BERTH_NEW(Plugin);
    plugin->engine = engine;
    plugin->holders = 1;
    return plugin;
}

static Plugin *open_builtin(const char *name, berth_error *error)
{
    for (const PluginEntry *entry = STATIC_ENGINES; *entry; entry++) {
        if (strcmp((*entry)()->name, name) == 0) {
            return plugin_adopt((*entry)(), error);
        }
    }
    BERTH_FAIL(error, NOT_FOUND, "no engine named %s is built in", name);
    return NULL;
}

#ifdef BERTH_STATIC_ENGINES
static Plugin *open_file(const char *path, berth_error *error)
{
    BERTH_FAIL(error, UNSUPPORTED,
               "this is a static build of Berth, which loads no plugin files; "
               "link the engine in with berth_add_engine()");
    return NULL;
}
#else
static Plugin *open_file(const char *path, berth_error *error)
{
    uv_lib_t library;
    void *entry = NULL;
    Plugin *plugin = NULL;
    if (uv_dlopen(path, &library) != 0) {
        BERTH_FAIL(error, BAD_PLUGIN, "cannot be loaded: %s", uv_dlerror(&library));
    } else if (uv_dlsym(&library, "berth_plugin_entry", &entry) != 0) {
        BERTH_FAIL(error, BAD_PLUGIN, "not a Berth plugin: it has no berth_plugin_entry");
    } else {
        plugin = plugin_adopt(((PluginEntry)entry)(), error);
    }
    if (plugin) {
        plugin->library = library;
    } else {
        uv_dlclose(&library);
    }
    return plugin;
}
#endif

Plugin *plugin_open(const char *source, berth_error *error)
{
    size_t prefix = strlen(BUILTIN_PREFIX);
    return strncmp(source, BUILTIN_PREFIX, prefix) == 0 ? open_builtin(source + prefix, error)
                                                        : open_file(source, error);
}

Plugin *plugin_hold(Plugin *plugin)
{
    plugin->holders++;
    return plugin;
}

void plugin_release(Plugin *plugin)
{
    if (plugin && --plugin->holders == 0) {
        uv_dlclose(&plugin->library);
        free(plugin);
    }
}

const berth_engine *plugin_engine(const Plugin *plugin)
{
    return &plugin->engine;
}

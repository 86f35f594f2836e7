/* An engine's code, in this process. */
#pragma once

#include <berth/codec.h>

typedef const berth_engine *(*PluginEntry)(void);

/* The engines of a static build, up to a NULL. The build generates it. */
extern const PluginEntry STATIC_ENGINES[];

#define BUILTIN_PREFIX "builtin:"

typedef struct Plugin Plugin;

/* Checks the descriptor, and runs none of its operations. Every engine comes in through here. */
Plugin *plugin_adopt(const berth_engine *descriptor, berth_error *error);

/* `source` is a file's path, or BUILTIN_PREFIX and a static engine's name. */
Plugin *plugin_open(const char *source, berth_error *error);

/* A plugin's code stays loaded until its last holder lets go. */
Plugin *plugin_hold(Plugin *plugin);
void plugin_release(Plugin *plugin);

/* The descriptor, with NULL for whatever an older plugin's lacks. */
const berth_engine *plugin_engine(const Plugin *plugin);

/* Runs the capability check, which blocks. An engine that declines gets a `problem`. */
berth_v1_EngineInfo *plugin_describe(const Plugin *plugin, berth_bytes check_request,
                                     upb_Arena *arena);

/* The info of an engine that could not be opened. */
berth_v1_EngineInfo *plugin_describe_failure(const berth_error *error, upb_Arena *arena);

/* A berth_reply that keeps what it is given. Free `bytes` afterwards. */
typedef struct {
    berth_reply reply;
    berth_buffer bytes;
} KeptReply;
KeptReply kept_reply(void);

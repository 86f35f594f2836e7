#include "plugin/plugin.h"

#include "base/log.h"
#include "base/schema.h"
#include "hardware/hardware.h"

#include <uv.h>

static void log_for_engine(berth_log_level level, const char *line)
{
    log_line(level, "%s", line);
}

static const berth_host HOST = {.size = sizeof HOST,
                                .log = log_for_engine,
                                .now = uv_hrtime,
                                .read_memory = hardware_read_memory};

static void keep(berth_reply *reply, berth_bytes message)
{
    berth_buffer *bytes = &((KeptReply *)reply)->bytes;
    bytes->size = 0;
    berth_buffer_add(bytes, message.data, message.size);
}

KeptReply kept_reply(void)
{
    return (KeptReply){.reply = {keep}};
}

#define COPY_NAMES(list)                                                  \
    for (const char *const *name = engine->list; name && *name; name++) { \
        upb_StringView copy = berth_text_mend(arena, berth_text(*name));  \
        berth_v1_Capabilities_add_##list(capabilities, copy, arena);      \
    }

static berth_v1_Capabilities *read_capabilities(const berth_engine *engine, upb_Arena *arena)
{
    berth_v1_Capabilities *capabilities = berth_v1_Capabilities_new(arena);
    COPY_NAMES(kinds)
    COPY_NAMES(native_formats)
    COPY_NAMES(readable_formats)
    COPY_NAMES(features)
    for (const char *const *name = engine->runtimes; name && *name; name++) {
        /* One from a later release stays in the list, as a runtime that no host has. */
        int32_t runtime = 0;
        berth_error ignored;
        bool known = enum_from_word(schema_enum("Runtime"), *name, &runtime, &ignored);
        berth_v1_Capabilities_add_runtimes(capabilities, known ? runtime : 0, arena);
    }
    return capabilities;
}

berth_v1_EngineInfo *plugin_describe(const Plugin *plugin, berth_bytes check_request,
                                     upb_Arena *arena)
{
    const berth_engine *engine = plugin_engine(plugin);
    berth_v1_EngineInfo *info = berth_v1_EngineInfo_new(arena);
    berth_v1_EngineInfo_set_name(info, berth_text_copy(arena, berth_text(engine->name)));
    berth_v1_EngineInfo_set_version(info, berth_text_mend(arena, berth_text(engine->version)));
    berth_v1_EngineInfo_set_priority(info, engine->priority);
    berth_v1_EngineInfo_set_capabilities(info, read_capabilities(engine, arena));

    KeptReply kept = kept_reply();
    engine->check(&HOST, check_request, &kept.reply);
    berth_v1_Reply *reply = BERTH_DECODE(Reply, kept.bytes, arena);
    berth_buffer_free(&kept.bytes);

    berth_error problem;
    if (!reply) {
        BERTH_FAIL(&problem, BAD_PLUGIN, "its capability check gave a malformed reply");
    } else if (berth_v1_Reply_has_error(reply)) {
        BERTH_FAIL(&problem, DECLINED, "%.*s",
                   BERTH_TEXT_ARGS(berth_v1_Error_message(berth_v1_Reply_error(reply))));
    } else {
        berth_v1_EngineInfo_set_check(info, berth_v1_Reply_mutable_check(reply, arena));
        return info;
    }
    berth_v1_EngineInfo_set_problem(info, berth_error_to_message(&problem, arena));
    return info;
}

berth_v1_EngineInfo *plugin_describe_failure(const berth_error *error, upb_Arena *arena)
{
    berth_v1_EngineInfo *info = berth_v1_EngineInfo_new(arena);
    berth_v1_EngineInfo_set_problem(info, berth_error_to_message(error, arena));
    return info;
}

/* An engine with no dry run, whose every model turns out to take 5 MiB. It serves nothing. */
#include <berth/codec.h>

struct berth_engine_model {
    char unused;
};

static void check(const berth_host *host, berth_bytes request, berth_reply *reply)
{
}

static void inspect(berth_bytes spec, berth_reply *reply)
{
}

static berth_engine_model *load(berth_bytes spec, berth_reply *reply)
{
    static berth_engine_model model;
    upb_Arena *arena = upb_Arena_New();
    berth_v1_Reply *result = berth_v1_Reply_new(arena);
    berth_v1_DeviceMemory *memory = berth_v1_MemoryPlan_add_devices(
        berth_v1_LoadedModel_mutable_memory(berth_v1_Reply_mutable_loaded(result, arena), arena),
        arena);
    berth_v1_DeviceMemory_set_device(memory, berth_text("cpu"));
    berth_v1_DeviceMemory_set_weights_bytes(memory, 5 << 20);
    berth_reply_with(reply, result, arena);
    upb_Arena_Free(arena);
    return &model;
}

static void unload(berth_engine_model *model)
{
}

static berth_engine_stream *refuse(berth_engine_model *model, berth_bytes request, berth_sink *sink,
                                   berth_reply *reply)
{
    return NULL;
}

static void ignore(berth_engine_stream *stream)
{
}

static const berth_engine ENGINE = {
    .abi_major = BERTH_ABI_MAJOR,
    .size = sizeof ENGINE,
    .name = "weighed",
    .version = "1",
    .kinds = (const char *const[]){"weigh", NULL},
    .native_formats = (const char *const[]){"weighed", NULL},
    .check = check,
    .inspect = inspect,
    .load = load,
    .unload = unload,
    .open = refuse,
    .resume = ignore,
    .cancel = ignore,
    .close = ignore,
};

BERTH_PLUGIN(ENGINE)

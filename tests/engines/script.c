#include "script.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool script_read(berth_bytes spec, const ScriptField *fields, berth_reply *reply)
{
    upb_Arena *arena = upb_Arena_New();
    size_t count = 0;
    const berth_v1_ModelFile *const *files = berth_model_files(
        berth_v1_ModelSpec_model(BERTH_DECODE(ModelSpec, spec, arena)), &count, arena);
    FILE *file = fopen(berth_text_copy(arena, berth_v1_ModelFile_path(files[0])).data, "r");
    upb_Arena_Free(arena);
    if (!file) {
        berth_error error;
        BERTH_FAIL(&error, BAD_MODEL, "the script cannot be read");
        berth_reply_error(reply, &error);
        return false;
    }
    for (char line[128]; fgets(line, sizeof line, file);) {
        upb_StringView name = {line, strcspn(line, " ")};
        for (const ScriptField *field = fields; field->name; field++) {
            if (berth_text_is(name, field->name)) {
                *field->value = strtol(line + name.size, NULL, 10);
            }
        }
    }
    fclose(file);
    return true;
}

void script_reply_info(berth_reply *reply, const char *const *kinds, long context)
{
    upb_Arena *arena = upb_Arena_New();
    berth_v1_Reply *result = berth_v1_Reply_new(arena);
    berth_v1_ModelInfo *info = berth_v1_Reply_mutable_info(result, arena);
    for (; *kinds; kinds++) {
        berth_v1_ModelInfo_add_kinds(info, berth_text(*kinds), arena);
    }
    berth_v1_ModelInfo_set_trained_context(info, (uint32_t)context);
    berth_reply_with(reply, result, arena);
    upb_Arena_Free(arena);
}

void script_reply_plan(berth_reply *reply, long memory_bytes, long parallel)
{
    upb_Arena *arena = upb_Arena_New();
    berth_v1_Reply *result = berth_v1_Reply_new(arena);
    if (memory_bytes) {
        berth_v1_MemoryPlan *memory = berth_v1_Reply_mutable_plan(result, arena);
        berth_v1_DeviceMemory *cpu = berth_v1_MemoryPlan_add_devices(memory, arena);
        berth_v1_MemoryPlan_set_parallel(memory, (uint32_t)parallel);
        berth_v1_DeviceMemory_set_device(cpu, berth_text("cpu"));
        berth_v1_DeviceMemory_set_weights_bytes(cpu, memory_bytes);
        berth_v1_DeviceMemory_set_unseen_bytes(cpu, memory_bytes); /* It takes none. */
    } else {
        berth_v1_Error_set_code(berth_v1_Reply_mutable_error(result, arena),
                                berth_v1_ERROR_CODE_UNSUPPORTED);
    }
    berth_reply_with(reply, result, arena);
    upb_Arena_Free(arena);
}

void script_reply_loaded(berth_reply *reply, long context, long parallel, long cache_tokens)
{
    upb_Arena *arena = upb_Arena_New();
    berth_v1_Reply *result = berth_v1_Reply_new(arena);
    berth_v1_LoadedModel *loaded = berth_v1_Reply_mutable_loaded(result, arena);
    berth_v1_LoadedModel_set_context(loaded, (uint32_t)context);
    berth_v1_LoadedModel_set_parallel(loaded, (uint32_t)parallel);
    berth_v1_LoadedModel_set_reusable_tokens(loaded, cache_tokens);
    berth_reply_with(reply, result, arena);
    upb_Arena_Free(arena);
}

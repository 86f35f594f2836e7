#include <berth/codec.h>
#include <sys/param.h>
#include <upb/message/copy.h>

berth_bytes berth_encode(const void *message, const upb_MiniTable *type, upb_Arena *arena)
{
    char *data = NULL;
    size_t size = 0;
    (void)upb_Encode(message, type, 0, arena, &data, &size);
    return (berth_bytes){data, size};
}

void *berth_clone(const void *message, const upb_MiniTable *type, upb_Arena *arena)
{
    return message ? upb_Message_DeepClone(message, type, arena) : upb_Message_New(type, arena);
}

const berth_v1_ModelFile *const *berth_model_files(const berth_v1_Model *model, size_t *count,
                                                   upb_Arena *arena)
{
    const berth_v1_Artifact *artifact = berth_v1_Model_artifact(model);
    *count = 0;
    if (!artifact) {
        return NULL;
    }
    if (berth_v1_Artifact_has_single_file(artifact)) {
        const berth_v1_ModelFile **files = upb_Arena_Malloc(arena, sizeof(void *));
        files[0] = berth_v1_Artifact_single_file(artifact);
        *count = 1;
        return files;
    }
    const berth_v1_Archive *archive = berth_v1_Artifact_archive(artifact);
    const berth_v1_FileSet *set =
        archive ? berth_v1_Archive_contents(archive) : berth_v1_Artifact_multi_file(artifact);
    return set ? berth_v1_FileSet_files(set, count) : NULL;
}

size_t berth_count_choices(const berth_v1_Generate *generate)
{
    size_t prompts = 0;
    berth_v1_Generate_prompts(generate, &prompts);
    return MAX(prompts, 1) * MAX(berth_v1_Generate_choices(generate), 1);
}

void berth_reply_with(berth_reply *reply, const berth_v1_Reply *message, upb_Arena *arena)
{
    reply->write(reply, BERTH_ENCODE(Reply, message, arena));
}

void berth_reply_error(berth_reply *reply, const berth_error *error)
{
    upb_Arena *arena = upb_Arena_New();
    berth_v1_Reply *message = berth_v1_Reply_new(arena);
    berth_v1_Reply_set_error(message, berth_error_to_message(error, arena));
    berth_reply_with(reply, message, arena);
    upb_Arena_Free(arena);
}

void berth_emit(berth_sink *sink, const berth_v1_Event *event, upb_Arena *arena)
{
    bool last = berth_v1_Event_has_done(event) || berth_v1_Event_has_error(event);
    sink->emit(sink, BERTH_ENCODE(Event, event, arena), last);
}

void berth_emit_error(berth_sink *sink, const berth_error *error)
{
    upb_Arena *arena = upb_Arena_New();
    berth_v1_Event *event = berth_v1_Event_new(arena);
    berth_v1_Event_set_error(event, berth_error_to_message(error, arena));
    berth_emit(sink, event, arena);
    upb_Arena_Free(arena);
}

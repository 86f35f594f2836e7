#include "model/entry.h"

#include <string.h>
#include <sys/param.h>

Entry *entry_new(const char *name, upb_Arena *arena)
{
    Entry *entry = upb_Arena_Malloc(arena, sizeof *entry);
    *entry = (Entry){.model = berth_v1_Model_new(arena)};
    entry_rename(entry, name, arena);
    return entry;
}

void entry_rename(Entry *entry, const char *name, upb_Arena *arena)
{
    upb_StringView mended = berth_text_mend(arena, berth_text(name));
    entry->name = mended.data;
    berth_v1_Model_set_name(entry->model, mended);
}

FileStatus entry_watch(Entry *entry, const char *path, upb_Arena *arena)
{
    size_t size = entry->stamp_count * sizeof(Stamp);
    entry->stamps = upb_Arena_Realloc(arena, entry->stamps, size, size + sizeof(Stamp));
    Stamp stamp = {path, file_status(path)};
    entry->stamps[entry->stamp_count++] = stamp;
    return stamp.status;
}

bool entry_is_current(const Entry *entry)
{
    for (size_t i = 0; i < entry->stamp_count; i++) {
        FileStatus then = entry->stamps[i].status;
        FileStatus now = file_status(entry->stamps[i].path);
        if (now.exists != then.exists || now.size != then.size ||
            now.modified_unix_nanos != then.modified_unix_nanos) {
            return false;
        }
    }
    return true;
}

void entry_set_problem(Entry *entry, upb_Arena *arena, const char *format, ...)
{
    if (berth_v1_Model_has_problem(entry->model)) {
        return;
    }
    berth_buffer message = {0};
    va_list arguments;
    va_start(arguments, format);
    berth_buffer_vformat(&message, format, arguments);
    va_end(arguments);
    berth_error problem;
    BERTH_FAIL(&problem, BAD_MODEL, "%s", message.data);
    berth_v1_Model_set_problem(entry->model, berth_error_to_message(&problem, arena));
    berth_buffer_free(&message);
}

void model_add_file(berth_v1_Model *model, berth_v1_ModelFile *file, upb_Arena *arena)
{
    size_t count = 0;
    const berth_v1_ModelFile *const *files = berth_model_files(model, &count, arena);
    berth_v1_Artifact *artifact = berth_v1_Model_mutable_artifact(model, arena);
    if (count == 0) {
        berth_v1_Artifact_set_single_file(artifact, file);
    } else {
        berth_v1_FileSet *set = berth_v1_Artifact_mutable_multi_file(artifact, arena);
        berth_v1_ModelFile **all = berth_v1_FileSet_resize_files(set, count + 1, arena);
        all[0] = (berth_v1_ModelFile *)files[0];
        all[count] = file;
    }
    berth_v1_Model_set_size_bytes(model, berth_v1_Model_size_bytes(model) +
                                             berth_v1_ModelFile_size_bytes(file));
}

berth_v1_ModelFile *entry_add_file(Entry *entry, const char *path, int32_t role, upb_Arena *arena)
{
    FileStatus status = entry_watch(entry, path, arena);
    upb_StringView mended = berth_text_mend(arena, berth_text(path));
    if (!status.exists) {
        entry_set_problem(entry, arena, "%s is missing", path);
    } else if (!berth_text_is(mended, path)) {
        /* Paths travel to engines in `string` fields. */
        entry_set_problem(entry, arena, "the path %s is not UTF-8; rename it", path);
    }
    berth_v1_ModelFile *file = berth_v1_ModelFile_new(arena);
    berth_v1_ModelFile_set_path(file, mended);
    berth_v1_ModelFile_set_role(file, role);
    berth_v1_ModelFile_set_size_bytes(file, status.size);
    model_add_file(entry->model, file, arena);
    int64_t newest = berth_v1_Model_modified_unix_nanos(entry->model);
    berth_v1_Model_set_modified_unix_nanos(entry->model, MAX(newest, status.modified_unix_nanos));
    return file;
}

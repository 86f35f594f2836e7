#include "model/folder.h"

#include "base/log.h"
#include "model/file_name.h"

#include <string.h>
#include <sys/stat.h>

static bool has_text(const List *texts, const char *text)
{
    for (size_t i = 0; i < texts->count; i++) {
        if (strcmp(texts->items[i], text) == 0) {
            return true;
        }
    }
    return false;
}

/* Sorts what is in `folder` into `files` (FileName) of the given formats, and `folders`. */
static void read_folder(const char *folder, const List *formats, upb_Arena *arena, List *files,
                        List *folders)
{
    List names = {0};
    berth_error error;
    if (!folder_list(folder, arena, &names, &error)) {
        log_debug("%s", error.message);
    }
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (name[0] == '.') {
            continue; /* Hidden, as are the "._" files that macOS leaves on other disks. */
        }
        const char *path = path_join(arena, folder, name);
        struct stat status;
        /* A link to nothing is kept, to show as a model with a problem. A pipe is not. */
        if (stat(path, &status) != 0 || S_ISREG(status.st_mode)) {
            FileName *file = file_name_parse(path, arena);
            if (has_text(formats, file->format)) {
                list_add(files, file);
            }
        } else if (S_ISDIR(status.st_mode)) {
            list_add(folders, (void *)path);
        }
    }
    list_free(&names);
}

/* A projector goes with the model that it is named after. One named after none goes with the
 * models beside it only if they are all one model's quantizations. */
static const FileName *find_projector(const FileName *weights, const List *files)
{
    bool is_only_family = true;
    const FileName *named = NULL;
    const FileName *unnamed = NULL;
    for (size_t i = 0; i < files->count; i++) {
        const FileName *file = files->items[i];
        bool is_family = strcmp(file->family, weights->family) == 0;
        if (strcmp(file->format, weights->format) != 0) {
            continue;
        }
        if (!file->is_projector) {
            is_only_family &= is_family;
        } else if (is_family) {
            named = file_name_better_projector(file, named) ? file : named;
        } else if (!*file->family || strcmp(file->family, "model") == 0) {
            unnamed = file_name_better_projector(file, unnamed) ? file : unnamed;
        }
    }
    return named || !is_only_family ? named : unnamed;
}

static Entry *read_model(const FileName *weights, const List *files, const char *root,
                         upb_Arena *arena)
{
    Entry *entry = entry_new(path_name(weights->stem), arena);
    berth_v1_Model_set_format(entry->model, berth_text_mend(arena, berth_text(weights->format)));
    berth_v1_ModelSource_set_folder(berth_v1_Model_mutable_source(entry->model, arena),
                                    berth_text_mend(arena, berth_text(root)));
    unsigned next = 1;
    unsigned missing = 0;
    for (size_t i = 0; i < files->count; i++) {
        const FileName *file = files->items[i];
        if (file_name_same_model(weights, file)) {
            missing = !missing && file->shard > next ? next : missing;
            next = file->shard + 1;
            entry_add_file(entry, file->path, berth_v1_FILE_ROLE_WEIGHTS, arena);
        }
    }
    if (missing || next <= weights->shards) {
        missing = missing ? missing : next;
        entry_set_problem(entry, arena, "shard %u of %u is missing: %s", missing, weights->shards,
                          file_name_of_shard(weights, missing, arena));
    }
    const FileName *projector = find_projector(weights, files);
    if (projector) {
        entry_add_file(entry, projector->path, berth_v1_FILE_ROLE_PROJECTOR, arena);
    }
    return entry;
}

static bool starts_model(const List *files, size_t at)
{
    const FileName *file = files->items[at];
    for (size_t i = 0; file->shards && i < at; i++) {
        if (file_name_same_model(file, files->items[i])) {
            return false;
        }
    }
    return !file->is_projector;
}

void folder_scan(FolderScan *scan, const char *root)
{
    List folders = {0};
    list_add(&folders, (void *)root);
    for (size_t next = 0; next < folders.count; next++) {
        berth_error ignored;
        const char *resolved = path_resolve(scan->arena, folders.items[next], &ignored);
        if (!resolved || has_text(&scan->visited, resolved)) {
            continue;
        }
        list_add(&scan->visited, (void *)resolved);
        List files = {0};
        read_folder(resolved, scan->formats, scan->arena, &files, &folders);
        for (size_t i = 0; i < files.count; i++) {
            if (starts_model(&files, i)) {
                list_add(scan->entries, read_model(files.items[i], &files, root, scan->arena));
            }
        }
        list_free(&files);
    }
    list_free(&folders);
}

Entry *folder_read_file(const char *path, upb_Arena *arena)
{
    const char *folder = path_parent(arena, path);
    const FileName *wanted = file_name_parse(path_join(arena, folder, path_name(path)), arena);
    List formats = {0};
    List files = {0};
    List folders = {0};
    list_add(&formats, (void *)wanted->format);
    read_folder(folder, &formats, arena, &files, &folders);
    Entry *entry = NULL;
    for (size_t i = 0; i < files.count && !entry && !wanted->is_projector; i++) {
        if (file_name_same_model(wanted, files.items[i])) {
            entry = read_model(wanted, &files, folder, arena);
        }
    }
    list_free(&formats);
    list_free(&files);
    list_free(&folders);
    return entry;
}

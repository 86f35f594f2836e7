#include "base/files.h"

#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#define FAIL_ERRNO(error, verb, path) \
    BERTH_FAIL(error, IO, "cannot " verb " %s: %s", path, strerror(errno))

const char *path_join(upb_Arena *arena, const char *folder, const char *name)
{
    return berth_text_format(arena, "%s/%s", folder, name).data;
}

const char *path_parent(upb_Arena *arena, const char *path)
{
    const char *slash = strrchr(path, '/');
    if (!slash || slash == path) {
        return slash ? "/" : ".";
    }
    return berth_text_copy(arena, (upb_StringView){path, (size_t)(slash - path)}).data;
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *path_resolve(upb_Arena *arena, const char *path, berth_error *error)
{
    char *resolved = realpath(path, NULL);
    if (!resolved) {
        FAIL_ERRNO(error, "open", path);
        return NULL;
    }
    const char *copy = berth_text_copy(arena, berth_text(resolved)).data;
    free(resolved);
    return copy;
}

const char *berth_home(upb_Arena *arena)
{
    const char *chosen = getenv("BERTH_HOME");
    if (chosen && *chosen) {
        return berth_text_copy(arena, berth_text(chosen)).data;
    }
    char user[4096] = ".";
    size_t size = sizeof user;
    uv_os_homedir(user, &size);
#ifdef __APPLE__
    return path_join(arena, user, "Library/Application Support/berth");
#else
    const char *data = getenv("XDG_DATA_HOME");
    return path_join(arena, data && *data ? data : path_join(arena, user, ".local/share"), "berth");
#endif
}

FileStatus file_status(const char *path)
{
    uv_fs_t request;
    FileStatus status = {0};
    if (uv_fs_stat(NULL, &request, path, NULL) == 0) {
        const uv_stat_t *found = &request.statbuf;
        status = (FileStatus){
            .exists = true,
            .is_folder = S_ISDIR(found->st_mode),
            .size = found->st_size,
            .modified_unix_nanos = (found->st_mtim.tv_sec * 1000000000) + found->st_mtim.tv_nsec,
        };
    }
    uv_fs_req_cleanup(&request);
    return status;
}

bool file_read(const char *path, berth_buffer *out, berth_error *error)
{
    FILE *file = fopen(path, "rbe");
    if (!file) {
        return FAIL_ERRNO(error, "read", path);
    }
    char block[16384];
    size_t size = sizeof block;
    while (size == sizeof block) {
        size = fread(block, 1, sizeof block, file);
        berth_buffer_add(out, block, size);
    }
    bool ok = !ferror(file) || FAIL_ERRNO(error, "read", path);
    fclose(file);
    return ok;
}

bool file_replace(const char *path, berth_bytes content, berth_error *error)
{
    berth_buffer draft = {0};
    berth_buffer_format(&draft, "%s.XXXXXX", path);
    int file = mkstemp(draft.data);
    errno = file < 0 ? errno : ENOSPC; /* What a short write means. */
    bool ok = file >= 0 && write(file, content.data, content.size) == (ssize_t)content.size &&
              fsync(file) == 0 && rename(draft.data, path) == 0;
    if (!ok) {
        FAIL_ERRNO(error, "write", path);
        unlink(draft.data);
    }
    if (file >= 0) {
        close(file);
    }
    berth_buffer_free(&draft);
    return ok;
}

bool folder_make(const char *path, berth_error *error)
{
    if (file_status(path).is_folder) {
        return true;
    }
    upb_Arena *arena = upb_Arena_New();
    bool ok = folder_make(path_parent(arena, path), error) &&
              (mkdir(path, S_IRWXU) == 0 || file_status(path).is_folder ||
               FAIL_ERRNO(error, "create", path));
    upb_Arena_Free(arena);
    return ok;
}

bool folder_list(const char *path, upb_Arena *arena, List *names, berth_error *error)
{
    uv_fs_t request;
    int status = uv_fs_scandir(NULL, &request, path, 0, NULL);
    uv_dirent_t entry;
    while (status >= 0 && uv_fs_scandir_next(&request, &entry) == 0) {
        list_add(names, (void *)berth_text_copy(arena, berth_text(entry.name)).data);
    }
    uv_fs_req_cleanup(&request);
    return status >= 0 || BERTH_FAIL(error, IO, "cannot read %s: %s", path, uv_strerror(status));
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    return remove(path);
}

bool folder_remove(const char *path, berth_error *error)
{
    return nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT ||
           FAIL_ERRNO(error, "remove", path);
}

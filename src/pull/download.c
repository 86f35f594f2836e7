#include "pull/download.h"

#include "base/text.h"
#include "model/checksum.h"
#include "model/store.h"
#include "pull/host.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

typedef struct {
    Origin *origin;
    const RemoteFile *file;
    const char *path;
    const char *partial;
    const char *step;
    int descriptor;
    Checksum *checksum; /* Of what is in `partial`, so that it need not be read again. */
} Download;

const char *download_path(const char *folder, const RemoteFile *file, upb_Arena *arena)
{
    return path_join(arena, folder, file->checksum);
}

static ChecksumKind kind_for(const RemoteFile *file)
{
    return strlen(file->checksum) == SHA256_DIGITS ? CHECKSUM_SHA256 : CHECKSUM_GIT_BLOB;
}

static const char *checking_step(const Download *download)
{
    return berth_text_format(download->origin->arena, "Checking %s", download->file->path).data;
}

static bool is_intact(const Download *download, const char *path)
{
    const Origin *origin = download->origin;
    berth_error ignored;
    const char *found = checksum_file(path, kind_for(download->file), origin->progress,
                                      checking_step(download), origin->arena, &ignored);
    return found && strcmp(found, download->file->checksum) == 0;
}

/* An intact copy that is already on this machine, or NULL. */
static const char *find_copy(const Download *download, const List *stored)
{
    Origin *origin = download->origin;
    upb_Arena *arena = origin->arena;
    for (size_t i = 0; i < stored->count; i++) {
        const Entry *entry = stored->items[i];
        size_t count = 0;
        const berth_v1_ModelFile *const *files = berth_model_files(entry->model, &count, arena);
        for (size_t j = 0; j < count; j++) {
            const char *path = berth_text_copy(arena, berth_v1_ModelFile_path(files[j])).data;
            if (berth_text_is(berth_v1_ModelFile_sha256(files[j]), download->file->checksum) &&
                is_intact(download, path)) {
                return path;
            }
        }
    }
    const char *cached = origin->cached_path ? origin->cached_path(origin, download->file) : NULL;
    return cached && is_intact(download, cached) ? cached : NULL;
}

static bool write_bytes(Transfer *transfer, berth_bytes bytes, berth_error *error)
{
    Download *download = transfer->context;
    const Origin *origin = download->origin;
    const RemoteFile *file = download->file;
    if (transfer->have + bytes.size > file->size) {
        return BERTH_FAIL(error, CHECKSUM_MISMATCH, "%s is larger than %s lists", file->path,
                          origin->name);
    }
    if (transfer->have == 0) { /* The sender may have started over. */
        checksum_finish(download->checksum, origin->arena);
        download->checksum = checksum_start(kind_for(file), file->size);
    }
    checksum_add(download->checksum, bytes.data, bytes.size);
    for (size_t done = 0; done < bytes.size;) {
        ssize_t size = pwrite(download->descriptor, (const char *)bytes.data + done,
                              bytes.size - done, (off_t)(transfer->have + done));
        if (size < 0) {
            return BERTH_FAIL(error, IO, "cannot write %s: %s; make room, and pull again to resume",
                              download->partial, strerror(errno));
        }
        done += (size_t)size;
    }
    progress_report(origin->progress, download->step, transfer->have + bytes.size, file->size);
    return true;
}

static bool fetch_rest(Download *download, berth_error *error)
{
    download->descriptor = open(download->partial, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    if (download->descriptor < 0) {
        return BERTH_FAIL(error, IO, "cannot write %s: %s", download->partial, strerror(errno));
    }
    Origin *origin = download->origin;
    const RemoteFile *file = download->file;
    Transfer transfer = {
        .resumes = true,
        .have = file_status(download->partial).size,
        .write = write_bytes,
        .context = download,
    };
    download->checksum = checksum_start(kind_for(file), file->size);
    bool ok = checksum_add_file(download->checksum, download->partial, origin->progress,
                                checking_step(download), error) &&
              (transfer.have >= file->size || origin->get(origin, file, &transfer, error));
    close(download->descriptor);
    const char *found = checksum_finish(download->checksum, origin->arena);
    return ok && (strcmp(found, file->checksum) == 0 ||
                  BERTH_FAIL(error, CHECKSUM_MISMATCH,
                             "%s arrived with the checksum %s, and %s lists %s; pull again",
                             file->path, found, origin->name, file->checksum));
}

static bool fetch(Download *download, berth_error *error)
{
    Origin *origin = download->origin;
    berth_error fault;
    for (int go = 0; !fetch_rest(download, &fault); go++) {
        bool is_damaged = fault.code == berth_v1_ERROR_CODE_CHECKSUM_MISMATCH;
        if (is_damaged) {
            unlink(download->partial);
        }
        /* The same sender has a second go from the start, since the fault may lie in what an
         * earlier pull or another sender left. */
        if (!is_damaged || (go > 0 && !(origin->turn_away && origin->turn_away(origin)))) {
            *error = fault;
            return false;
        }
    }
    return file_settle(download->partial, download->path, error);
}

static bool check_room(const List *downloads, const char *folder, berth_error *error)
{
    uint64_t needed = 0;
    for (size_t i = 0; i < downloads->count; i++) {
        const Download *download = downloads->items[i];
        uint64_t have = file_status(download->partial).size;
        needed += have < download->file->size ? download->file->size - have : 0;
    }
    struct statvfs disk;
    if (statvfs(folder, &disk) != 0 || disk.f_blocks == 0) {
        return true; /* Some file systems do not say. */
    }
    uint64_t room = (uint64_t)disk.f_bavail * disk.f_frsize;
    return needed <= room ||
           BERTH_FAIL(error, IO,
                      "the download needs %s, and the disk of %s has %s free; make room, or set "
                      "BERTH_HOME to a folder on another disk",
                      size_text(needed).text, folder, size_text(room).text);
}

bool download_files(Origin *origin, const List *files, const char *folder, berth_error *error)
{
    upb_Arena *arena = origin->arena;
    List stored = {0};
    List wanted = {0};
    store_scan(arena, &stored);
    bool ok = folder_make(folder, error);
    for (size_t i = 0; ok && i < files->count; i++) {
        const RemoteFile *file = files->items[i];
        const char *path = download_path(folder, file, arena);
        if (file_status(path).exists) {
            continue;
        }
        Download *download = upb_Arena_Malloc(arena, sizeof *download);
        *download = (Download){
            .origin = origin,
            .file = file,
            .path = path,
            .partial = berth_text_format(arena, "%s.partial", path).data,
            .step = berth_text_format(arena, "Downloading %s", file->path).data,
        };
        const char *copy = find_copy(download, &stored);
        if (copy) {
            ok = file_share(copy, path, error);
        } else {
            list_add(&wanted, download);
        }
    }
    ok = ok && check_room(&wanted, folder, error);
    for (size_t i = 0; ok && i < wanted.count; i++) {
        ok = fetch(wanted.items[i], error);
    }
    list_free(&stored);
    list_free(&wanted);
    return ok;
}

#include "pull/host.h"

#include "base/files.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

const char *variable_or(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

const char *cache_home(const char *usual, upb_Arena *arena)
{
    char user[4096] = ".";
    size_t size = sizeof user;
    uv_os_homedir(user, &size);
    const char *chosen = variable_or("XDG_CACHE_HOME", "");
    return chosen[0] == '/' ? chosen : path_join(arena, user, usual);
}

int lock_take(const char *path, const Progress *progress, const char *waiting, berth_error *error)
{
    upb_Arena *arena = upb_Arena_New();
    bool has_folder = folder_make(path_parent(arena, path), error);
    upb_Arena_Free(arena);
    if (!has_folder) {
        return -1;
    }
    int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (lock < 0) {
        BERTH_FAIL(error, IO, "cannot write %s: %s", path, strerror(errno));
        return -1;
    }
    int status = flock(lock, LOCK_EX | LOCK_NB);
    while (status != 0 && progress && (errno == EWOULDBLOCK || errno == EINTR)) {
        progress_report(progress, waiting, 0, 0);
        status = flock(lock, LOCK_EX);
    }
    if (status == 0) {
        return lock;
    }
    if (errno == EWOULDBLOCK) {
        BERTH_FAIL(error, BUSY, "%s", waiting);
    } else {
        BERTH_FAIL(error, IO, "cannot lock %s: %s", path, strerror(errno));
    }
    close(lock);
    return -1;
}

bool file_settle(const char *from, const char *to, berth_error *error)
{
    int file = open(from, O_RDONLY | O_CLOEXEC);
    bool ok = (file >= 0 && fsync(file) == 0 && rename(from, to) == 0) ||
              BERTH_FAIL(error, IO, "cannot write %s: %s", to, strerror(errno));
    if (file >= 0) {
        close(file);
    }
    return ok;
}

bool file_share(const char *from, const char *to, berth_error *error)
{
    unlink(to);
    if (linkat(AT_FDCWD, from, AT_FDCWD, to, AT_SYMLINK_FOLLOW) == 0) {
        return true;
    }
    berth_buffer draft = {0};
    berth_buffer_format(&draft, "%s.copy", to);
    uv_fs_t request;
    int status = uv_fs_copyfile(NULL, &request, from, draft.data, UV_FS_COPYFILE_FICLONE, NULL);
    uv_fs_req_cleanup(&request);
    bool ok = status == 0 ? file_settle(draft.data, to, error)
                          : BERTH_FAIL(error, IO, "cannot copy %s to %s: %s", from, to,
                                       uv_strerror(status));
    berth_buffer_free(&draft);
    return ok;
}

typedef struct {
    int64_t status;
    int signal;
} Ending;

static void on_ending(uv_process_t *process, int64_t status, int signal)
{
    *(Ending *)process->data = (Ending){status, signal};
    uv_close((uv_handle_t *)process, NULL);
}

/* Returns libuv's status for starting it. */
static int run_to_end(const Program *program, int log, Ending *ending)
{
    uv_stdio_container_t descriptors[] = {
        {.flags = UV_IGNORE},
        {.flags = UV_INHERIT_FD, .data.fd = log},
        {.flags = UV_INHERIT_FD, .data.fd = log},
        {.flags = UV_INHERIT_FD, .data.fd = program->lock},
    };
    uv_process_options_t options = {
        .exit_cb = on_ending,
        .file = program->arguments[0],
        .args = (char **)program->arguments,
        .env = (char **)program->environment,
        .cwd = program->folder,
        .stdio_count = COUNT_OF(descriptors),
        .stdio = descriptors,
    };
    uv_loop_t loop;
    int status = uv_loop_init(&loop);
    if (status != 0) {
        return status;
    }
    uv_process_t process = {.data = ending};
    status = uv_spawn(&loop, &process, &options);
    if (status != 0) {
        uv_close((uv_handle_t *)&process, NULL);
    }
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);
    return status;
}

static bool fail_with_last_line(const Program *program, berth_error *error)
{
    berth_buffer output = {0};
    if (file_read(program->log, &output, error)) {
        while (output.size && isspace((unsigned char)output.data[output.size - 1])) {
            output.data[--output.size] = '\0';
        }
        const char *line = output.size ? output.data : "it said nothing";
        const char *newline = strrchr(line, '\n');
        BERTH_FAIL(error, IO, "%.1000s", newline ? newline + 1 : line);
        if (!program->loses_log) {
            BERTH_FAIL(error, IO, "%s (the full log is %s)", error->message, program->log);
        }
    }
    berth_buffer_free(&output);
    return false;
}

bool program_run(const Program *program, berth_error *error)
{
    const char *name = program->arguments[0];
    int log = open(program->log, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (log < 0) {
        return BERTH_FAIL(error, IO, "cannot write %s: %s", program->log, strerror(errno));
    }
    Ending ending = {0};
    int status = run_to_end(program, log, &ending);
    close(log);
    if (status == UV_ENOENT) {
        return BERTH_FAIL(error, NOT_FOUND, "%s is missing", name);
    }
    if (status != 0) {
        return BERTH_FAIL(error, IO, "cannot run %s: %s", name, uv_strerror(status));
    }
    if (ending.signal) {
        return BERTH_FAIL(error, IO, "%s was stopped (%s)%s", name, strsignal(ending.signal),
                          ending.signal == SIGKILL ? ", perhaps for lack of memory" : "");
    }
    return ending.status == 0 || fail_with_last_line(program, error);
}

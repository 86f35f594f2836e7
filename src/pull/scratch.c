#include "pull/scratch.h"

#include "base/files.h"
#include "pull/host.h"

#include <errno.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

/* It waits for the end of its input, in a process group that Ctrl-C does not reach. */
static pid_t start_sweeper(const char *path, int input)
{
    const char *const arguments[] = {"sh", "-c", "read -r _; exec rm -rf -- \"$0\"", path, NULL};
    char *const environment[] = {NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    pid_t sweeper = 0;
    int status =
        posix_spawn(&sweeper, "/bin/sh", &actions, &attributes, (char **)arguments, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return status == 0 ? sweeper : 0;
}

bool scratch_open(Scratch *scratch, upb_Arena *arena, berth_error *error)
{
    const char *root = path_resolve(arena, variable_or("TMPDIR", "/tmp"), error);
    if (!root) {
        return berth_error_wrap(error, "TMPDIR");
    }
    uv_file ends[2];
    int status = uv_pipe(ends, 0, 0);
    if (status != 0) {
        return BERTH_FAIL(error, IO, "cannot open a pipe: %s", uv_strerror(status));
    }
    const char *path = mkdtemp((char *)path_join(arena, root, "berth-XXXXXX"));
    if (path) {
        *scratch = (Scratch){path, ends[1], start_sweeper(path, ends[0])};
    } else {
        BERTH_FAIL(error, IO, "cannot make a folder in %s: %s", root, strerror(errno));
        close(ends[1]);
    }
    close(ends[0]);
    return path != NULL;
}

void scratch_close(Scratch *scratch)
{
    if (!scratch->path) {
        return;
    }
    berth_error ignored;
    folder_remove(scratch->path, &ignored);
    close(scratch->tether);
    if (scratch->sweeper) {
        waitpid(scratch->sweeper, NULL, 0);
    }
    *scratch = (Scratch){0};
}

/* What a pull needs from the operating system. */
#pragma once

#include "base/progress.h"

#include <berth/codec.h>

/* An environment variable, or `otherwise` where it is unset or empty. */
const char *variable_or(const char *name, const char *otherwise);
/* XDG_CACHE_HOME, or `usual` under the user's home folder. */
const char *cache_home(const char *usual, upb_Arena *arena);

/* Returns a descriptor that holds the lock until it is closed, or -1. If another holds the lock,
 * reports the step `waiting` and waits; or, where `progress` is NULL, fails with `busy`. */
int lock_take(const char *path, const Progress *progress, const char *waiting, berth_error *error);

/* Gives a file a second name, or copies it where that cannot be done. Replaces `to`. Since the two
 * may be one file, neither may be written to afterwards. */
bool file_share(const char *from, const char *to, berth_error *error);
/* Renames a file once its content is on the disk. */
bool file_settle(const char *from, const char *to, berth_error *error);

typedef struct {
    const char *const *arguments;   /* Ends in NULL, as does the next. */
    const char *const *environment; /* NULL for this process's own. */
    const char *folder;
    const char *log; /* Takes its output. */
    int lock;        /* It holds this too, so a pull that is killed leaves it no rival. */
    bool loses_log;  /* It is gone before anyone can read it, so an error does not name it. */
} Program;

/* Fails with `not_found` if there is no such program, and otherwise with its last words. */
bool program_run(const Program *program, berth_error *error);

/* Where a model's files come from: a repository on the hub, or the peers that have the model. */
#pragma once

#include "base/progress.h"

#include <berth/codec.h>

typedef struct {
    const char *path; /* Printable, and cannot leave a folder that it is joined to. */
    uint64_t size;
    const char *checksum; /* SHA-256, or git's for the hub's small files. NULL if withheld. */
} RemoteFile;

/* Some bytes on their way here. */
typedef struct Transfer Transfer;
struct Transfer {
    bool is_optional; /* One short try, since the caller can do without. */
    bool resumes;     /* Ask only for what comes after `have`. */
    uint64_t have;
    uint64_t until; /* If not 0, ask only for what lies from `have` up to this. */
    /* Takes bytes that belong at `have`. */
    bool (*write)(Transfer *transfer, berth_bytes bytes, berth_error *error);
    void *context;

    bool is_whole; /* The sender gives all that there is, so `have` has gone back to 0. */
};

typedef struct Origin Origin;
struct Origin {
    upb_Arena *arena;
    const Progress *progress;
    const char *name; /* Of whoever sends now, for messages. */
    void *context;

    /* Blocks, and moves `transfer->have` on. */
    bool (*get)(Origin *origin, const RemoteFile *file, Transfer *transfer, berth_error *error);
    /* Optional. Turns from a sender of wrong bytes to another. False if there is none. */
    bool (*turn_away)(Origin *origin);
    /* Optional. Where other tools on this machine may have put the file. */
    const char *(*cached_path)(Origin *origin, const RemoteFile *file);
};

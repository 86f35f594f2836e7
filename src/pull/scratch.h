/* A temporary folder that goes however this process ends, even by a kill. */
#pragma once

#include <berth/codec.h>
#include <sys/types.h>

/* All zeros is a closed one. */
typedef struct {
    const char *path;
    int tether;    /* The folder stays while any process has this descriptor open. */
    pid_t sweeper; /* 0 where there is no shell; then only scratch_close() removes the folder. */
} Scratch;

bool scratch_open(Scratch *scratch, upb_Arena *arena, berth_error *error);
void scratch_close(Scratch *scratch);

/* How long work tells its caller what it is doing. */
#pragma once

#include <stdint.h>

typedef struct {
    /* `step` is a line for people: "Downloading model.gguf". `done` and `total` are bytes, and
     * both are 0 for a step that has no measure. Called often, on the thread that works. */
    void (*report)(void *context, const char *step, uint64_t done, uint64_t total);
    void *context;
} Progress;

static inline void progress_report(const Progress *progress, const char *step, uint64_t done,
                                   uint64_t total)
{
    if (progress->report) {
        progress->report(progress->context, step, done, total);
    }
}

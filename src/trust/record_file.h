/* A message with a `version` field, as a JSON file that only its owner may read. */
#pragma once

#include "base/schema.h"

enum { RECORD_VERSION = 1 };

/* NULL if it is unreadable, newer or damaged. For the last, the error ends with `remedy`. */
#define RECORD_READ(type, path, remedy, arena, error) \
    ((berth_v1_##type *)record_read(#type, path, remedy, arena, error))
void *record_read(const char *type, const char *path, const char *remedy, upb_Arena *arena,
                  berth_error *error);
bool record_is_damaged(const char *path, const char *remedy, berth_error *error);

#define RECORD_WRITE(type, message, path, error) \
    record_write(#type, (const berth_v1_##type *){message}, path, error)
bool record_write(const char *type, const void *message, const char *path, berth_error *error);

/* Makes a rename to `path` outlast a power cut. */
void record_settle(const char *path);

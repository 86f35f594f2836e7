/* Gets a model's files onto the disk, whole and checked. */
#pragma once

#include "base/list.h"
#include "pull/origin.h"

/* Where download_files() leaves a file. It may be linked elsewhere, so never write to it. */
const char *download_path(const char *folder, const RemoteFile *file, upb_Arena *arena);

/* Takes each RemoteFile from the first of these that has it: an earlier call, another stored model,
 * the origin's cache, the origin. */
bool download_files(Origin *origin, const List *files, const char *folder, berth_error *error);

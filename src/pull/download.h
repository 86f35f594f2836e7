/* Gets a repository's files onto the disk, whole and checked. */
#pragma once

#include "pull/hub.h"

/* Where download_files() leaves a file. It may be linked elsewhere, so never write to it. */
const char *download_path(const char *folder, const HubFile *file, upb_Arena *arena);

/* Takes each HubFile from the first of these that has it: an earlier call, another stored model,
 * the hub's cache, the hub. */
bool download_files(Hub *hub, const List *files, const char *folder, berth_error *error);

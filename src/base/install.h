/* Berth's own files, which lie at fixed places around the program or the library. */
#pragma once

#include <berth/codec.h>

/* `relative` under the folder that holds bin/ and lib/: "lib/berth/engines". */
const char *install_path(upb_Arena *arena, const char *relative);

/* Copies only the header of a remote GGUF or safetensors file. */
#pragma once

#include "pull/origin.h"

/* Writes a file of the full length at `path`: the header, and a hole for the weights. Fails with
 * `bad_model` if the header is damaged or absurdly long. `is_optional` is as in Transfer. */
bool header_fetch(Origin *origin, const RemoteFile *file, const char *path, bool is_optional,
                  berth_error *error);

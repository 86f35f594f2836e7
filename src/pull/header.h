/* Copies only the header of a GGUF or safetensors file on the hub. */
#pragma once

#include "pull/hub.h"

/* Writes a file of the full length at `path`: the header, and a hole for the weights. Fails with
 * `bad_model` if the header is damaged or absurdly long. `is_optional` is as in HttpGet. */
bool header_fetch(Hub *hub, const HubFile *file, const char *path, bool is_optional,
                  berth_error *error);

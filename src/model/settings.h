#pragma once

#include "base/schema.h"

/* The block of config.yaml that means this model, over the node's own settings. */
berth_v1_ModelSettings *model_settings(const berth_v1_Settings *settings, upb_StringView name,
                                       upb_Arena *arena);

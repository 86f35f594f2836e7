#pragma once

#include <berth/plugin.h>

void inspect_files(berth_bytes spec, berth_reply *reply);

#pragma once

#include <berth/codec.h>

/* Fails with `invalid_request`, naming the first option that is out of its range. */
bool sampling_check(const berth_v1_Sampling *sampling, berth_error *error);

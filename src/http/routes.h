/* Each dialect's routes. */
#pragma once

#include "http/exchange.h"

extern const Route OPENAI_ROUTES[];
extern const Route BERTH_ROUTES[];

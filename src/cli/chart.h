#pragma once

#include "base/schema.h"

/* The verdict for people: a bar for each part of the plan, then the reasons and suggestions. */
void chart_print(const berth_v1_Verdict *verdict);

/* A model's memory, as llama.cpp itself lays it out. */
#pragma once

#include "setup.h"

void plan_model(berth_bytes spec, berth_reply *reply);

/* Fills `plan` from a context, dry or real. */
bool plan_measure(const Setup *setup, const Spec *spec, const struct llama_context *context,
                  berth_v1_MemoryPlan *plan, berth_error *error);

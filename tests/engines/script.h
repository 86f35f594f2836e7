/* What the test engines share. Their models are scripts: text files of "name number" lines. */
#pragma once

#include <berth/codec.h>

typedef struct {
    const char *name;
    long *value;
} ScriptField;

#define SCRIPT_FIELD(script, field) {#field, &(script)->field}

/* Fills the fields that the script names; the list ends in {0}. False, with an error replied, if
 * it cannot be read. */
bool script_read(berth_bytes spec, const ScriptField *fields, berth_reply *reply);

/* `kinds` ends in NULL. */
void script_reply_info(berth_reply *reply, const char *const *kinds, long context);
/* With no `memory_bytes`, the engine has no dry run. */
void script_reply_plan(berth_reply *reply, long memory_bytes, long parallel);
void script_reply_loaded(berth_reply *reply, long context, long parallel, long cache_tokens);

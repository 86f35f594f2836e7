/* Messages for tests, from JSON with single quotes. */
#pragma once

#include "base/schema.h"

#include <cmocka.h>
#include <string.h>

#define MESSAGE(type, arena, ...) \
    ((berth_v1_##type *)message_from(#type, berth_text_format(arena, __VA_ARGS__), arena))

static inline void *message_from(const char *type, upb_StringView text, upb_Arena *arena)
{
    for (char *quote = NULL; (quote = strchr(text.data, '\''));) {
        *quote = '"';
    }
    berth_error error;
    void *message = schema_from_json(type, text, arena, &error);
    if (!message) {
        fail_msg("%s: %s", error.message, text.data);
    }
    return message;
}

static inline int open_arena(void **state)
{
    *state = upb_Arena_New();
    return 0;
}

static inline int free_arena(void **state)
{
    upb_Arena_Free(*state);
    return 0;
}

#define WITH_ARENA(test) cmocka_unit_test_setup_teardown(test, open_arena, free_arena)

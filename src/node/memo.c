#include "node/memo.h"

#include "base/files.h"

#include <stdlib.h>

enum { MOST_ENTRIES = 1024 };

typedef struct {
    upb_Arena *arena;
    upb_StringView key;
    berth_v1_Reply *reply;
} Entry;

berth_bytes memo_key(const Engine *engine, const berth_v1_Model *model,
                     const berth_v1_LoadOptions *options, upb_Arena *arena)
{
    berth_buffer key = {0};
    berth_buffer_format(&key, "%s %.*s %d", engine->source,
                        BERTH_TEXT_ARGS(berth_v1_EngineInfo_version(engine->info)),
                        options != NULL);
    berth_bytes part = BERTH_ENCODE(Model, model, arena);
    berth_buffer_add(&key, part.data, part.size);
    if (options) {
        part = BERTH_ENCODE(LoadOptions, options, arena);
        berth_buffer_add(&key, part.data, part.size);
        size_t count = 0;
        const upb_StringView *adapters = berth_v1_LoadOptions_adapters(options, &count);
        for (size_t i = 0; i < count; i++) {
            FileStatus status = file_status(berth_text_copy(arena, adapters[i]).data);
            berth_buffer_add(&key, &status.size, sizeof status.size);
            berth_buffer_add(&key, &status.modified_unix_nanos, sizeof status.modified_unix_nanos);
        }
    }
    upb_StringView copy = berth_text_copy(arena, (upb_StringView){key.data, key.size});
    berth_buffer_free(&key);
    return (berth_bytes){copy.data, copy.size};
}

static void drop(Memo *memo, size_t at)
{
    Entry *entry = list_take(&memo->entries, at);
    upb_Arena_Free(entry->arena);
    free(entry);
}

const berth_v1_Reply *memo_find(Memo *memo, berth_bytes key)
{
    for (size_t i = memo->entries.count; i-- > 0;) {
        Entry *entry = memo->entries.items[i];
        if (upb_StringView_IsEqual(entry->key, (upb_StringView){key.data, key.size})) {
            list_add(&memo->entries, list_take(&memo->entries, i));
            return entry->reply;
        }
    }
    return NULL;
}

void memo_put(Memo *memo, berth_bytes key, const berth_v1_Reply *reply)
{
    if (memo_find(memo, key)) {
        drop(memo, memo->entries.count - 1);
    } else if (memo->entries.count == MOST_ENTRIES) {
        drop(memo, 0);
    }
    Entry *entry = BERTH_NEW(Entry);
    entry->arena = upb_Arena_New();
    entry->key = berth_text_copy(entry->arena, (upb_StringView){key.data, key.size});
    entry->reply = BERTH_CLONE(Reply, reply, entry->arena);
    list_add(&memo->entries, entry);
}

void memo_forget_failures(Memo *memo)
{
    for (size_t i = memo->entries.count; i-- > 0;) {
        const berth_v1_Error *error =
            berth_v1_Reply_error(((Entry *)memo->entries.items[i])->reply);
        if (error && berth_v1_Error_code(error) != berth_v1_ERROR_CODE_UNSUPPORTED) {
            drop(memo, i);
        }
    }
}

void memo_free(Memo *memo)
{
    while (memo->entries.count) {
        drop(memo, memo->entries.count - 1);
    }
    list_free(&memo->entries);
}

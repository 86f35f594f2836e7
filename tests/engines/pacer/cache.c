#include "cache.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static size_t common_bytes(const berth_buffer *a, const berth_buffer *b)
{
    enum { STRIDE = 256 };
    size_t most = MIN(a->size, b->size);
    size_t at = 0;
    while (at + STRIDE <= most && memcmp(a->data + at, b->data + at, STRIDE) == 0) {
        at += STRIDE;
    }
    while (at < most && a->data[at] == b->data[at]) {
        at++;
    }
    return at;
}

static size_t shared_bytes(const Entry *entry, const Stream *stream)
{
    bool is_in_scope = entry->scope.size == stream->scope.size &&
                       common_bytes(&entry->scope, &stream->scope) == entry->scope.size;
    return is_in_scope ? common_bytes(&entry->text, &stream->text) : 0;
}

static void drop(Cache *cache, Entry **link)
{
    Entry *entry = *link;
    *link = entry->next;
    cache->tokens -= count_tokens(entry->text.size);
    berth_buffer_free(&entry->scope);
    berth_buffer_free(&entry->label);
    berth_buffer_free(&entry->text);
    free(entry);
}

size_t cache_find(Cache *cache, const Stream *stream)
{
    Entry **best = NULL;
    size_t most = 0;
    for (Entry **link = &cache->entries; *link; link = &(*link)->next) {
        size_t shared = shared_bytes(*link, stream);
        best = shared > most ? link : best;
        most = MAX(most, shared);
    }
    /* A shared system prompt alone does not keep someone else's conversation fresh. */
    if (best && most >= (*best)->prompt_bytes) {
        Entry *entry = *best;
        *best = entry->next;
        entry->next = cache->entries;
        cache->entries = entry;
    }
    return most / TOKEN_BYTES;
}

void cache_keep(Cache *cache, Stream *stream)
{
    if (count_tokens(stream->text.size) > cache->most_tokens) {
        return;
    }
    for (Entry **link = &cache->entries; *link;) {
        if (shared_bytes(*link, stream) >= (*link)->prompt_bytes) {
            drop(cache, link);
        } else {
            link = &(*link)->next;
        }
    }
    Entry *entry = BERTH_NEW(Entry);
    *entry =
        (Entry){cache->entries, stream->scope, stream->label, stream->text, stream->prompt_bytes};
    stream->scope = stream->label = stream->text = (berth_buffer){0};
    cache->entries = entry;
    cache->tokens += count_tokens(entry->text.size);
    cache_shrink(cache, cache->most_tokens);
}

void cache_shrink(Cache *cache, size_t most_tokens)
{
    size_t kept = 0;
    for (Entry **link = &cache->entries; *link;) {
        kept += count_tokens((*link)->text.size);
        if (kept > most_tokens) {
            drop(cache, link);
        } else {
            link = &(*link)->next;
        }
    }
}

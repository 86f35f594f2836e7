/* The texts of finished streams, as a real engine would hold their keys and values. */
#pragma once

#include "stream.h"

typedef struct Entry {
    struct Entry *next;
    berth_buffer scope;
    berth_buffer label;
    berth_buffer text;
    size_t prompt_bytes;
} Entry;

typedef struct {
    Entry *entries; /* The one last used comes first. */
    size_t tokens;
    size_t most_tokens;
} Cache;

/* The tokens at the start of the stream's text that an entry of its scope holds. */
size_t cache_find(Cache *cache, const Stream *stream);
/* Takes the stream's text. It replaces each entry whose whole prompt it begins with. */
void cache_keep(Cache *cache, Stream *stream);
/* Drops the least recently used. */
void cache_shrink(Cache *cache, size_t most_tokens);

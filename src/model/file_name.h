/* What a weights file's name says, by llama.cpp's conventions: "Qwen-Q4_K_M-00001-of-00004.gguf".
 */
#pragma once

#include <berth/codec.h>

typedef struct {
    const char *stem;         /* "Qwen-Q4_K_M", after any folders that the path had. */
    const char *format;       /* "gguf", in lower case. May be empty. */
    const char *quantization; /* "Q4_K_M", in upper case. May be empty. */
    const char *family;       /* "qwen": what a model and its projector have in common. */
    unsigned shard;           /* From 1. Both are 0 for a file that is whole. */
    unsigned shards;
    bool is_projector;
    const char *path;
} FileName;

/* The result's texts are in the arena, but for `path`, which it borrows. */
FileName *file_name_parse(const char *path, upb_Arena *arena);

/* Whether two files are shards of one model, or the same file. */
bool file_name_same_model(const FileName *one, const FileName *other);

/* The path of another shard of the same model. */
const char *file_name_of_shard(const FileName *name, unsigned shard, upb_Arena *arena);

/* Whether projector `one` is to be preferred to `other`, which may be NULL. */
bool file_name_better_projector(const FileName *one, const FileName *other);

/* A copy in upper or lower case: pass toupper or tolower. */
char *text_in_case(const char *text, int (*change)(int), upb_Arena *arena);

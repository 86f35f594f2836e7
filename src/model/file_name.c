#include "model/file_name.h"

#include "base/files.h"

#include <ctype.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

static const char PROJECTOR[] = "mmproj";
enum { SHARD_SUFFIX_SIZE = sizeof "-00001-of-00004" - 1 };

static regex_t shard_pattern;
static regex_t quantization_pattern;

static void compile_patterns(void)
{
    regcomp(&shard_pattern, "[^/]-([0-9]{5})-of-([0-9]{5})$", REG_EXTENDED);
    regcomp(&quantization_pattern,
            "(^|[-._ ])([IT]?Q[0-9](_[0-9A-Z]+)*|B?FP?(16|32)|MXFP4(_MOE)?)($|[-. ])",
            REG_EXTENDED);
}

char *text_in_case(const char *text, int (*change)(int), upb_Arena *arena)
{
    char *copy = (char *)berth_text_copy(arena, berth_text(text)).data;
    for (char *letter = copy; *letter; letter++) {
        *letter = (char)change((unsigned char)*letter);
    }
    return copy;
}

static void take_shard_suffix(FileName *name, char *stem)
{
    regmatch_t groups[3];
    if (regexec(&shard_pattern, stem, COUNT_OF(groups), groups, 0) != 0) {
        return;
    }
    unsigned shard = (unsigned)strtoul(stem + groups[1].rm_so, NULL, 10);
    unsigned shards = (unsigned)strtoul(stem + groups[2].rm_so, NULL, 10);
    if (shard >= 1 && shard <= shards) {
        name->shard = shard;
        name->shards = shards;
        stem[strlen(stem) - SHARD_SUFFIX_SIZE] = '\0';
    }
}

/* Returns the last quantization that `upper` names, and blanks each one there. */
static const char *take_quantization(char *upper, upb_Arena *arena)
{
    const char *last = "";
    regmatch_t groups[3];
    while (regexec(&quantization_pattern, upper, COUNT_OF(groups), groups, 0) == 0) {
        upb_StringView found = {upper + groups[2].rm_so, groups[2].rm_eo - groups[2].rm_so};
        last = berth_text_copy(arena, found).data;
        memset(upper + groups[2].rm_so, '-', found.size);
    }
    return last;
}

static void drop_punctuation(char *text)
{
    char *end = text;
    for (; *text; text++) {
        if (!strchr("-._ ", *text)) {
            *end++ = *text;
        }
    }
    *end = '\0';
}

FileName *file_name_parse(const char *path, upb_Arena *arena)
{
    static uv_once_t once = UV_ONCE_INIT;
    uv_once(&once, compile_patterns);

    char *stem = (char *)berth_text_copy(arena, berth_text(path)).data;
    FileName *name = upb_Arena_Malloc(arena, sizeof *name);
    *name = (FileName){.stem = stem, .format = "", .path = path};
    char *dot = strrchr(path_name(stem), '.');
    if (dot) {
        name->format = text_in_case(dot + 1, tolower, arena);
        *dot = '\0';
    }
    take_shard_suffix(name, stem);

    char *upper = text_in_case(path_name(stem), toupper, arena);
    name->quantization = take_quantization(upper, arena);
    char *family = text_in_case(upper, tolower, arena);
    char *mark = strstr(family, PROJECTOR);
    if (mark) {
        name->is_projector = true;
        memset(mark, '-', strlen(PROJECTOR));
    }
    drop_punctuation(family);
    name->family = family;
    return name;
}

bool file_name_same_model(const FileName *one, const FileName *other)
{
    if (!one->shards) {
        return strcmp(one->path, other->path) == 0;
    }
    size_t extension_at = strlen(one->stem) + SHARD_SUFFIX_SIZE;
    return one->shards == other->shards && strcmp(one->stem, other->stem) == 0 &&
           strcmp(one->path + extension_at, other->path + extension_at) == 0;
}

const char *file_name_of_shard(const FileName *name, unsigned shard, upb_Arena *arena)
{
    if (!name->shards) {
        return name->path;
    }
    return berth_text_format(arena, "%s-%05u-of-%05u%s", name->stem, shard, name->shards,
                             name->path + strlen(name->stem) + SHARD_SUFFIX_SIZE)
        .data;
}

bool file_name_better_projector(const FileName *one, const FileName *other)
{
    /* Every backend runs F16, and projectors suffer from coarser types. */
    return !other ||
           (strcmp(one->quantization, "F16") == 0 && strcmp(other->quantization, "F16") != 0);
}

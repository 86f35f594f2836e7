#include "model/names.h"

#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static int compare_names(const void *one, const void *other)
{
    return strcmp((*(Entry *const *)one)->name, (*(Entry *const *)other)->name);
}

/* The longer name that an entry takes in its `round`th clash: first its folder's name goes before
 * it, then its extension after it, then further folders. NULL once the path has no more to give. */
static const char *longer_name(const Entry *entry, size_t round, upb_Arena *arena)
{
    const berth_v1_ModelSource *source = berth_v1_Model_source(entry->model);
    if (!source || !berth_v1_ModelSource_has_folder(source)) {
        return NULL;
    }
    const char *path = entry->stamps[0].path;
    if (round == 0) {
        return path_join(arena, path_name(path_parent(arena, path)), entry->name);
    }
    const char *above = path;
    for (size_t i = 0; i <= round; i++) {
        if (strcmp(above, "/") == 0) {
            return NULL;
        }
        above = path_parent(arena, above);
    }
    return path + strlen(above) + (strcmp(above, "/") != 0);
}

void names_make_distinct(List *entries, upb_Arena *arena)
{
    bool renamed = entries->count > 1;
    for (size_t round = 0; renamed; round++) {
        qsort(entries->items, entries->count, sizeof(void *), compare_names);
        renamed = false;
        const char *before = "";
        for (size_t i = 0; i < entries->count; i++) {
            Entry *entry = entries->items[i];
            bool clashes = strcmp(entry->name, before) == 0 ||
                           (i + 1 < entries->count &&
                            compare_names(&entries->items[i], &entries->items[i + 1]) == 0);
            before = entry->name;
            const char *longer = clashes ? longer_name(entry, round, arena) : NULL;
            if (longer) {
                entry_rename(entry, longer, arena);
                renamed = true;
            }
        }
    }
}

bool is_in_any_case(const char *full, upb_StringView name)
{
    return strlen(full) == name.size && strncasecmp(full, name.data, name.size) == 0;
}

static bool is_less_quantization(const char *full, upb_StringView name)
{
    return is_in_any_case(full, name) || (strlen(full) > name.size && full[name.size] == ':' &&
                                          strncasecmp(full, name.data, name.size) == 0);
}

bool name_can_mean(const char *full, upb_StringView name)
{
    return is_less_quantization(full, name) || is_less_quantization(path_name(full), name);
}

NameMatch name_match(const char *full, upb_StringView name)
{
    return !name.size                   ? MATCH_NONE
           : berth_text_is(name, full)  ? MATCH_EXACT
           : is_in_any_case(full, name) ? MATCH_ANY_CASE
           : name_can_mean(full, name)  ? MATCH_LOOSE
                                        : MATCH_NONE;
}

static void explain_miss(const List *entries, upb_StringView name, berth_error *error)
{
    char shown[256];
    snprintf(shown, sizeof shown, "%.*s", BERTH_TEXT_ARGS(name));
    Nearest nearest = {.word = shown};
    const char *meant = NULL;
    for (size_t i = 0; i < entries->count; i++) {
        const char *full = ((Entry *)entries->items[i])->name;
        const char *before = nearest.best;
        nearest_offer(&nearest, full);
        nearest_offer(&nearest, path_name(full));
        meant = nearest.best == before ? meant : full;
    }
    /* Stricter than Nearest, since the names of unrelated models have much in common. */
    if (meant && 3 * nearest.distance <= strlen(shown)) {
        BERTH_FAIL(error, MODEL_NOT_FOUND, "no model is named '%s'; did you mean '%s'?", shown,
                   meant);
    } else {
        const char *slash = strchr(shown, '/');
        bool is_repository = slash && slash > shown && shown[0] != '.' && !strchr(slash + 1, '/');
        BERTH_FAIL(error, MODEL_NOT_FOUND,
                   "no model is named '%s'; 'berth ls' lists them, and 'berth pull %s' fetches one",
                   shown, is_repository ? shown : "OWNER/REPO");
    }
}

Entry *names_find(const List *entries, upb_StringView name, berth_error *error)
{
    List found = {0};
    NameMatch best = MATCH_LOOSE;
    for (size_t i = 0; i < entries->count; i++) {
        NameMatch match = name_match(((Entry *)entries->items[i])->name, name);
        found.count = match > best ? 0 : found.count;
        if (match >= best) {
            best = match;
            list_add(&found, entries->items[i]);
        }
    }
    Entry *only = found.count == 1 ? found.items[0] : NULL;
    if (!found.count) {
        explain_miss(entries, name, error);
    } else if (found.count > 1) {
        berth_buffer choices = {0};
        for (size_t i = 0; i < found.count; i++) {
            berth_buffer_format(&choices, "%s'%s'", i ? " or " : "",
                                ((Entry *)found.items[i])->name);
        }
        BERTH_FAIL(error, MODEL_NOT_FOUND, "'%.*s' could mean %s; give the full name",
                   BERTH_TEXT_ARGS(name), choices.data);
        berth_buffer_free(&choices);
    }
    list_free(&found);
    return only;
}

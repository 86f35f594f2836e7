#include "model/catalog.h"

#include "model/file_name.h"
#include "model/folder.h"
#include "model/names.h"
#include "model/store.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

struct Catalog {
    upb_Arena *arena;
    List folders;
    List formats;
    List added_paths;

    /* The last scan. */
    upb_Arena *scan_arena;
    uint64_t scans;
    List entries;
    Entry *roots; /* Watches the store and the top folders, for new models. NULL if out of date. */
};

Catalog *catalog_open(const upb_StringView *folders, size_t count, berth_error *error)
{
    Catalog *catalog = BERTH_NEW(Catalog);
    catalog->arena = upb_Arena_New();
    catalog->scan_arena = upb_Arena_New();
    catalog_add_format(catalog, berth_text("gguf"));
    for (size_t i = 0; i < count; i++) {
        const char *given = berth_text_copy(catalog->arena, folders[i]).data;
        const char *folder = path_resolve(catalog->arena, given, error);
        if (!folder || !file_status(folder).is_folder) {
            BERTH_FAIL(error, INVALID_SETTING, "there is no folder of models at '%s'", given);
            catalog_close(catalog);
            return NULL;
        }
        list_add(&catalog->folders, (void *)folder);
    }
    return catalog;
}

void catalog_close(Catalog *catalog)
{
    if (!catalog) {
        return;
    }
    list_free(&catalog->folders);
    list_free(&catalog->formats);
    list_free(&catalog->added_paths);
    list_free(&catalog->entries);
    upb_Arena_Free(catalog->scan_arena);
    upb_Arena_Free(catalog->arena);
    free(catalog);
}

void catalog_add_format(Catalog *catalog, upb_StringView format)
{
    const char *text = berth_text_copy(catalog->arena, format).data;
    list_add(&catalog->formats, text_in_case(text, tolower, catalog->arena));
    catalog->roots = NULL;
}

/* Puts `entry` in its place by name, instead of any other of that name. */
static void put_over(List *entries, Entry *entry)
{
    size_t at = 0;
    while (at < entries->count && strcmp(((Entry *)entries->items[at])->name, entry->name) < 0) {
        at++;
    }
    if (at < entries->count && strcmp(((Entry *)entries->items[at])->name, entry->name) == 0) {
        list_take(entries, at);
    }
    list_insert(entries, at, entry);
}

static void scan(Catalog *catalog)
{
    catalog->scans++;
    list_free(&catalog->entries);
    upb_Arena_Free(catalog->scan_arena);
    upb_Arena *arena = catalog->scan_arena = upb_Arena_New();
    catalog->roots = entry_new("", arena);

    const char *store = store_root(arena);
    entry_watch(catalog->roots, store, arena);
    store_scan(arena, &catalog->entries);

    FolderScan folders = {
        .arena = arena, .formats = &catalog->formats, .entries = &catalog->entries};
    for (size_t i = 0; i < catalog->entries.count; i++) {
        berth_error ignored;
        const Entry *stored = catalog->entries.items[i];
        const char *resolved =
            path_resolve(arena, store_place(stored->name, arena).folder, &ignored);
        if (resolved) {
            list_add(&folders.visited, (void *)resolved);
        }
    }
    folder_scan(&folders, store); /* People put their own files there too. */
    for (size_t i = 0; i < catalog->folders.count; i++) {
        entry_watch(catalog->roots, catalog->folders.items[i], arena);
        folder_scan(&folders, catalog->folders.items[i]);
    }
    list_free(&folders.visited);
    names_make_distinct(&catalog->entries, arena);

    for (size_t i = 0; i < catalog->added_paths.count; i++) {
        Entry *entry = folder_read_file(catalog->added_paths.items[i], arena);
        if (entry) {
            put_over(&catalog->entries, entry);
        }
    }
}

void catalog_list(Catalog *catalog, upb_Arena *arena, List *models)
{
    scan(catalog);
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const Entry *entry = catalog->entries.items[i];
        list_add(models, BERTH_CLONE(Model, entry->model, arena));
    }
}

berth_v1_Model *catalog_find(Catalog *catalog, upb_StringView name, upb_Arena *arena,
                             berth_error *error)
{
    berth_error stale;
    const Entry *entry = catalog->roots ? names_find(&catalog->entries, name, &stale) : NULL;
    /* What would mend a problem is not among the files that are watched. */
    if (!entry || berth_v1_Model_has_problem(entry->model) || !entry_is_current(entry) ||
        !entry_is_current(catalog->roots)) {
        scan(catalog);
        entry = names_find(&catalog->entries, name, error);
    }
    return entry ? BERTH_CLONE(Model, entry->model, arena) : NULL;
}

berth_v1_Model *catalog_find_known(Catalog *catalog, upb_StringView name, upb_Arena *arena,
                                   berth_error *error)
{
    bool is_absent = catalog->roots && entry_is_current(catalog->roots) &&
                     !names_find(&catalog->entries, name, error);
    return is_absent ? NULL : catalog_find(catalog, name, arena, error);
}

uint64_t catalog_revision(Catalog *catalog)
{
    bool is_current = catalog->roots && entry_is_current(catalog->roots);
    for (size_t i = 0; i < catalog->entries.count && is_current; i++) {
        is_current = entry_is_current(catalog->entries.items[i]);
    }
    if (!is_current) {
        scan(catalog);
    }
    return catalog->scans;
}

const char *catalog_add_file(Catalog *catalog, const char *path, upb_Arena *arena,
                             berth_error *error)
{
    /* The file itself may be a link to a blob whose name says nothing, as in the hub's cache. */
    const char *folder = path_resolve(arena, path, error)
                             ? path_resolve(arena, path_parent(arena, path), error)
                             : NULL;
    if (!folder) {
        return NULL;
    }
    const char *absolute = path_join(catalog->arena, folder, path_name(path));
    const Entry *entry = folder_read_file(absolute, arena);
    if (!entry) {
        BERTH_FAIL(error, BAD_MODEL, "%s is not a file of a model's weights", path);
        return NULL;
    }
    list_add(&catalog->added_paths, (void *)absolute);
    catalog->roots = NULL;
    return entry->name;
}

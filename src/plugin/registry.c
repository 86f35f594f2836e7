#include "plugin/registry.h"

#include <stdlib.h>
#include <string.h>

static int32_t problem_code(const Engine *engine)
{
    const berth_v1_Error *problem = berth_v1_EngineInfo_problem(engine->info);
    return problem ? berth_v1_Error_code(problem) : 0;
}

/* It works, and at most another engine of its name stands in its way. */
static bool is_contender(const Engine *engine)
{
    return !problem_code(engine) || problem_code(engine) == berth_v1_ERROR_CODE_DUPLICATE;
}

static bool goes_before(const Engine *a, const Engine *b)
{
    if (!problem_code(a) != !problem_code(b)) {
        return !problem_code(a);
    }
    int32_t first = berth_v1_EngineInfo_priority(a->info);
    int32_t second = berth_v1_EngineInfo_priority(b->info);
    if (first != second) {
        return first > second;
    }
    return berth_text_compare(berth_v1_EngineInfo_name(a->info),
                              berth_v1_EngineInfo_name(b->info)) < 0;
}

/* Stable, so of two equal engines the earlier stays in front. */
static void sort(List *engines)
{
    for (size_t i = 1; i < engines->count; i++) {
        size_t at = i;
        while (at > 0 && goes_before(engines->items[i], engines->items[at - 1])) {
            at--;
        }
        list_insert(engines, at, list_take(engines, i));
    }
}

static void settle_duplicates(Registry *registry)
{
    List *engines = &registry->engines;
    for (size_t i = 0; i < engines->count; i++) {
        Engine *engine = engines->items[i];
        if (is_contender(engine)) {
            berth_v1_EngineInfo_clear_problem(engine->info);
        }
    }
    sort(engines);
    for (size_t i = 0; i < engines->count; i++) {
        Engine *engine = engines->items[i];
        upb_StringView name = berth_v1_EngineInfo_name(engine->info);
        const Engine *winner = registry_find(registry, name);
        if (is_contender(engine) && winner != engine) {
            berth_error error;
            BERTH_FAIL(
                &error, DUPLICATE, "the name %.*s is taken by %s, with priority %d to its %d",
                BERTH_TEXT_ARGS(name), winner->source, berth_v1_EngineInfo_priority(winner->info),
                berth_v1_EngineInfo_priority(engine->info));
            berth_v1_EngineInfo_set_problem(engine->info,
                                            berth_error_to_message(&error, engine->arena));
        }
    }
    sort(engines);
}

bool engine_is_usable(const Engine *engine, berth_error *error)
{
    if (!problem_code(engine)) {
        return true;
    }
    berth_error_from_message(error, berth_v1_EngineInfo_problem(engine->info));
    return berth_error_wrap(error, "%s", engine->source);
}

bool registry_add(Registry *registry, const char *source, const berth_v1_EngineInfo *info,
                  Plugin *plugin, berth_error *error)
{
    Engine *engine = BERTH_NEW(Engine);
    engine->arena = upb_Arena_New();
    engine->info = BERTH_CLONE(EngineInfo, info, engine->arena);
    engine->source = berth_text_copy(engine->arena, berth_text(source)).data;
    engine->plugin = plugin;
    berth_v1_EngineInfo_set_source(engine->info,
                                   berth_text_mend(engine->arena, berth_text(source)));
    list_add(&registry->engines, engine);
    settle_duplicates(registry);
    return engine_is_usable(engine, error);
}

static void engine_free(Engine *engine)
{
    plugin_release(engine->plugin);
    upb_Arena_Free(engine->arena);
    free(engine);
}

bool registry_remove(Registry *registry, Engine *engine, berth_error *error)
{
    if (engine->users) {
        return BERTH_FAIL(error, BUSY, "%s is busy: stop the models that it has loaded first",
                          engine->source);
    }
    list_remove(&registry->engines, engine);
    engine_free(engine);
    settle_duplicates(registry);
    return true;
}

void registry_clear(Registry *registry)
{
    for (size_t i = 0; i < registry->engines.count; i++) {
        engine_free(registry->engines.items[i]);
    }
    list_free(&registry->engines);
}

Engine *registry_find_source(const Registry *registry, const char *source)
{
    for (size_t i = 0; i < registry->engines.count; i++) {
        Engine *engine = registry->engines.items[i];
        if (strcmp(engine->source, source) == 0) {
            return engine;
        }
    }
    return NULL;
}

Engine *registry_find(const Registry *registry, upb_StringView name)
{
    for (size_t i = 0; i < registry->engines.count; i++) {
        Engine *engine = registry->engines.items[i];
        if (!problem_code(engine) &&
            upb_StringView_IsEqual(berth_v1_EngineInfo_name(engine->info), name)) {
            return engine;
        }
    }
    return NULL;
}

const berth_v1_EngineInfo *const *registry_describe(const Registry *registry, size_t *count,
                                                    upb_Arena *arena)
{
    *count = registry->engines.count;
    const berth_v1_EngineInfo **all = upb_Arena_Malloc(arena, (*count + 1) * sizeof(void *));
    for (size_t i = 0; i < *count; i++) {
        all[i] = ((const Engine *)registry->engines.items[i])->info;
    }
    return all;
}

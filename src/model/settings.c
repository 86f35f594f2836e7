#include "model/settings.h"

#include "base/settings.h"
#include "model/names.h"

berth_v1_ModelSettings *model_settings(const berth_v1_Settings *settings, upb_StringView name,
                                       upb_Arena *arena)
{
    const char *full = berth_text_copy(arena, name).data;
    upb_StringView best = berth_text("");
    upb_StringView key;
    const berth_v1_ModelSettings *block = NULL;
    for (size_t at = kUpb_Map_Begin; berth_v1_Settings_models_next(settings, &key, &block, &at);) {
        /* The most exact name wins. */
        if (name_can_mean(full, key) && (key.size > best.size || berth_text_is(key, full))) {
            best = key;
        }
    }
    return settings_for_model(settings, berth_text_copy(arena, best).data, arena);
}

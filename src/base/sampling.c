#include "base/sampling.h"

static bool in_range(const char *name, float value, float least, float most, berth_error *error)
{
    return (value >= least && value <= most) ||
           BERTH_FAIL(error, INVALID_REQUEST, "'%s' is %g, but must be from %g to %g", name, value,
                      least, most);
}

#define CHECK(field, least, most)                \
    (!berth_v1_Sampling_has_##field(sampling) || \
     in_range(#field, berth_v1_Sampling_##field(sampling), least, most, error))

bool sampling_check(const berth_v1_Sampling *sampling, berth_error *error)
{
    if (!sampling) {
        return true;
    }
    size_t count = 0;
    const berth_v1_LogitBias *const *biases = berth_v1_Sampling_logit_bias(sampling, &count);
    for (size_t i = 0; i < count; i++) {
        if (!in_range("logit_bias", berth_v1_LogitBias_bias(biases[i]), -100, 100, error)) {
            return false;
        }
    }
    return CHECK(temperature, 0, 2) && CHECK(top_p, 0, 1) && CHECK(min_p, 0, 1) &&
           CHECK(presence_penalty, -2, 2) && CHECK(frequency_penalty, -2, 2) &&
           CHECK(repeat_penalty, 0.1F, 10);
}

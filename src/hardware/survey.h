/* Runs the probes that suit a platform, and remembers the answers that are dear to get. */
#pragma once

#include "hardware/probes.h"

typedef struct Survey Survey;

/* `root` goes before every system path, and must outlive the survey. */
Survey *survey_new(const char *root, berth_v1_Platform platform);
void survey_free(Survey *survey);

/* One thread at a time. The arena also takes the text of every file that is read. */
berth_v1_HardwareProfile *survey_take(Survey *survey, upb_Arena *arena);

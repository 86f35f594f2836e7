#include "base/log.h"

#include "base/text.h"

#include <stdatomic.h>
#include <stdio.h>

static _Atomic berth_log_level threshold = BERTH_LOG_WARNING;

void log_set_level(berth_log_level level)
{
    threshold = level;
}

berth_log_level log_level(void)
{
    return threshold;
}

void log_line(berth_log_level level, const char *format, ...)
{
    if (level < threshold) {
        return;
    }
    berth_buffer line = {0};
    berth_buffer_add_text(&line, "berth: ");
    if (level >= BERTH_LOG_WARNING) {
        berth_buffer_add_text(&line, level == BERTH_LOG_WARNING ? "warning: " : "error: ");
    }
    va_list arguments;
    va_start(arguments, format);
    berth_buffer_vformat(&line, format, arguments);
    va_end(arguments);
    text_disarm(line.data, line.size);
    berth_buffer_add_text(&line, "\n");
    fwrite(line.data, 1, line.size, stderr);
    berth_buffer_free(&line);
}

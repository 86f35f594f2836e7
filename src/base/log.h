/* One line at a time to standard error, from any thread. */
#pragma once

#include <berth/codec.h>

/* Lines below `level` are dropped. The default is warnings and errors. */
void log_set_level(berth_log_level level);
berth_log_level log_level(void);
void log_line(berth_log_level level, const char *format, ...) BERTH_PRINTF(2);

#define log_debug(...) log_line(BERTH_LOG_DEBUG, __VA_ARGS__)
#define log_info(...) log_line(BERTH_LOG_INFO, __VA_ARGS__)
#define log_warning(...) log_line(BERTH_LOG_WARNING, __VA_ARGS__)
#define log_error(...) log_line(BERTH_LOG_ERROR, __VA_ARGS__)

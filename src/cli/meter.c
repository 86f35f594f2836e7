#include "cli/meter.h"

#include "base/text.h"

#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>
#include <uv.h>

enum { BAR_WIDTH = 20, REDRAW_MS = 100, PLAIN_LINE_MS = 5000 };

static void draw_line(const char *step, const char *measure)
{
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    /* A line that wraps cannot be drawn over. */
    int width = (window.ws_col ? window.ws_col : 80) - 1;
    int room = MAX(width - (int)strlen(measure), 0);
    fprintf(stderr, "\r%.*s%.*s\033[K", room, step, width, measure);
}

static void show_progress(void *context, const char *step, uint64_t done, uint64_t total)
{
    Meter *meter = context;
    uint64_t now_ms = uv_hrtime() / 1000000;
    bool is_new = strncmp(step, meter->step, sizeof meter->step - 1) != 0;
    if (is_new) {
        snprintf(meter->step, sizeof meter->step, "%s", step);
        meter->started_ms = now_ms;
        meter->started_at_byte = done;
    } else if (now_ms - meter->shown_ms < (meter->is_terminal ? REDRAW_MS : PLAIN_LINE_MS)) {
        return;
    }
    meter->shown_ms = now_ms;

    berth_buffer measure = {0};
    berth_buffer_add_text(&measure, "");
    if (total && is_new && !meter->is_terminal) {
        berth_buffer_format(&measure, " (%s)", size_text(total).text);
    } else if (total) {
        if (meter->is_terminal) {
            char bar[BAR_WIDTH + 1] = "";
            memset(bar, '#', MIN(done, total) * BAR_WIDTH / total);
            berth_buffer_format(&measure, " [%-*s]", BAR_WIDTH, bar);
        }
        berth_buffer_format(&measure, " %3d%% of %s", (int)(100 * done / total),
                            size_text(total).text);
    }
    if (done > meter->started_at_byte && now_ms > meter->started_ms) {
        uint64_t rate = (done - meter->started_at_byte) * 1000 / (now_ms - meter->started_ms);
        berth_buffer_format(&measure, ", %s/s", size_text(rate).text);
    }
    if (meter->is_terminal) {
        draw_line(step, measure.data);
    } else {
        fprintf(stderr, "%s%s\n", step, measure.data);
    }
    berth_buffer_free(&measure);
}

Progress meter_start(Meter *meter)
{
    *meter = (Meter){.is_terminal = isatty(STDERR_FILENO)};
    return (Progress){show_progress, meter};
}

void meter_clear(Meter *meter)
{
    if (meter->is_terminal && *meter->step) {
        draw_line("", "");
    }
    *meter->step = '\0';
}

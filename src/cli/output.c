#include "cli/output.h"

#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

void print_json(const char *type, const void *message)
{
    berth_buffer json = {0};
    schema_to_json(type, message, true, &json);
    puts(json.data);
    berth_buffer_free(&json);
}

static char *format_disarmed(const char *format, va_list arguments)
{
    berth_buffer text = {0};
    berth_buffer_vformat(&text, format, arguments);
    text_disarm(text.data, text.size);
    return text.data;
}

void print_line(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *line = format_disarmed(format, arguments);
    va_end(arguments);
    puts(line);
    free(line);
}

void table_cell(Table *table, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    list_add(&table->cells, format_disarmed(format, arguments));
    va_end(arguments);
}

Table table_with(const char *const *headings)
{
    Table table = {0};
    for (; headings[table.columns]; table.columns++) {
        table_cell(&table, "%s", headings[table.columns]);
    }
    return table;
}

static int count_characters(const char *text)
{
    int count = 0;
    for (; *text; text++) {
        count += (*text & 0xC0) != 0x80;
    }
    return count;
}

void table_print(Table *table)
{
    int *widths = berth_alloc(table->columns, sizeof *widths);
    for (size_t i = 0; i < table->cells.count; i++) {
        int *width = &widths[i % table->columns];
        *width = MAX(*width, count_characters(table->cells.items[i]));
    }
    int padding = 0; /* Held back, so that no line ends in spaces. */
    for (size_t i = 0; i < table->cells.count; i++) {
        char *cell = table->cells.items[i];
        if (*cell) {
            printf("%*s%s", padding, "", cell);
            padding = 0;
        }
        padding += widths[i % table->columns] - count_characters(cell) + 2;
        if ((i + 1) % table->columns == 0) {
            putchar('\n');
            padding = 0;
        }
        free(cell);
    }
    free(widths);
    list_free(&table->cells);
}

const char *join_texts(const upb_StringView *texts, size_t count, upb_Arena *arena)
{
    const char *all = "";
    for (size_t i = 0; i < count; i++) {
        all = berth_text_format(arena, "%s%s%.*s", all, i ? ", " : "", BERTH_TEXT_ARGS(texts[i]))
                  .data;
    }
    return all;
}

const char *join_runtimes(const int32_t *runtimes, size_t count, upb_Arena *arena)
{
    upb_StringView *words = upb_Arena_Malloc(arena, count * sizeof *words);
    for (size_t i = 0; i < count; i++) {
        words[i] = berth_text_copy(arena, berth_text(WORD(Runtime, runtimes[i])));
    }
    return join_texts(words, count, arena);
}

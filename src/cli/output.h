/* Reports on standard output. */
#pragma once

#include "base/list.h"
#include "base/schema.h"

#define PRINT_JSON(type, message) print_json(#type, (const berth_v1_##type *){message})
void print_json(const char *type, const void *message);

/* One line, with any control characters in it made harmless. */
void print_line(const char *format, ...) BERTH_PRINTF(1);

/* Aligned columns. Set `columns`, add the headings and then each row's cells, and print. */
typedef struct {
    size_t columns;
    List cells;
} Table;
void table_cell(Table *table, const char *format, ...) BERTH_PRINTF(2);
/* Sets `columns` and adds the headings, from a list that ends in NULL. */
Table table_with(const char *const *headings);
/* Frees the table too. */
void table_print(Table *table);

/* "a, b, c", in the arena. */
const char *join_texts(const upb_StringView *texts, size_t count, upb_Arena *arena);
const char *join_runtimes(const int32_t *runtimes, size_t count, upb_Arena *arena);

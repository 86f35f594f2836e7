/* Vendors' libraries, loaded at run time so that one build runs with or without them. */
#pragma once

#include <stdbool.h>

typedef struct {
    const char *name; /* NULL ends a list. */
    void *pointer;    /* The address of the function pointer to fill. */
} Symbol;
#define SYMBOL(table, function) {#function, &(table).function}

/* Fills every symbol from the first file that has them all. Both lists end in NULL. The library
 * stays loaded: drivers start threads, and few survive being unloaded. */
bool library_bind(const char *const *files, const Symbol *symbols);

#include "hardware/library.h"

#include <dlfcn.h>
#include <string.h>

static bool bind_all(void *library, const Symbol *symbols)
{
    for (; symbols->name; symbols++) {
        void *address = dlsym(library, symbols->name);
        if (!address) {
            return false;
        }
        memcpy(symbols->pointer, (const void *)&address, sizeof address);
    }
    return true;
}

bool library_bind(const char *const *files, const Symbol *symbols)
{
    for (; *files; files++) {
        void *library = dlopen(*files, RTLD_LAZY | RTLD_LOCAL);
        if (library && bind_all(library, symbols)) {
            return true;
        }
    }
    return false;
}

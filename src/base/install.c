#include "base/install.h"

#include "base/files.h"

#include <dlfcn.h>
#include <string.h>
#include <uv.h>

const char *install_path(upb_Arena *arena, const char *relative)
{
    static const char INSIDE_THIS_BINARY = 0;
    const char *binary = NULL;
    Dl_info library;
    if (dladdr(&INSIDE_THIS_BINARY, &library) &&
        strncmp(path_name(library.dli_fname), "libberth.", strlen("libberth.")) == 0) {
        berth_error ignored;
        binary = path_resolve(arena, library.dli_fname, &ignored);
    }
    /* For a program, dladdr only repeats argv[0]. */
    char program[4096] = "";
    size_t size = sizeof program;
    if (!binary) {
        uv_exepath(program, &size);
        binary = program;
    }
    return path_join(arena, path_parent(arena, path_parent(arena, binary)), relative);
}

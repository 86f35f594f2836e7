#include "hardware/kernel.h"

#include "base/files.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

const char *kernel_path(Kernel kernel, const char *folder, const char *name)
{
    return berth_text_format(kernel.arena, "%s%s/%s", kernel.root, folder, name).data;
}

bool kernel_has(Kernel kernel, const char *folder, const char *name)
{
    return file_status(kernel_path(kernel, folder, name)).exists;
}

char *kernel_text(Kernel kernel, const char *folder, const char *name)
{
    berth_buffer file = {0};
    berth_error ignored;
    file_read(kernel_path(kernel, folder, name), &file, &ignored);
    size_t size = file.size - (file.size && file.data[file.size - 1] == '\n');
    upb_StringView text = berth_text_copy(kernel.arena, (upb_StringView){file.data, size});
    berth_buffer_free(&file);
    return (char *)text.data;
}

uint64_t kernel_number(Kernel kernel, const char *folder, const char *name, uint64_t otherwise)
{
    return number_or(kernel_text(kernel, folder, name), otherwise);
}

uint64_t number_or(const char *text, uint64_t otherwise)
{
    return isdigit((unsigned char)*text) ? strtoull(text, NULL, 0) : otherwise;
}

const char *value_of(const char *lines, const char *key, upb_Arena *arena)
{
    for (const char *at = strstr(lines, key); at; at = strstr(at + 1, key)) {
        const char *value = at + strlen(key);
        size_t gap = strspn(value, " \t:");
        if (gap && (at == lines || at[-1] == '\n')) {
            value += gap;
            return berth_text_copy(arena, (upb_StringView){value, strcspn(value, "\n")}).data;
        }
    }
    return "";
}

bool has_word(const char *words, const char *word)
{
    while (*words) {
        size_t size = strcspn(words, " ,");
        if (berth_text_is((upb_StringView){words, size}, word)) {
            return true;
        }
        words += size + (words[size] != '\0');
    }
    return false;
}

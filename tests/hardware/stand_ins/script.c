#include "script.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static Text find_line(const char *kind, size_t line)
{
    const char *path = getenv("STAND_IN_DEVICES");
    FILE *file = path ? fopen(path, "re") : NULL;
    Text found = {""};
    for (Text read; file && !*found.text && fgets(read.text, sizeof read.text, file);) {
        size_t size = strcspn(read.text, " \n");
        if (size == strlen(kind) && strncmp(read.text, kind, size) == 0 && line-- == 0) {
            found = read;
        }
    }
    if (file) {
        fclose(file);
    }
    return found;
}

unsigned script_count(const char *kind)
{
    unsigned count = 0;
    while (find_line(kind, count).text[0]) {
        count++;
    }
    return count;
}

Text script_text(const char *kind, size_t line, const char *key)
{
    Text whole = find_line(kind, line);
    Text label;
    snprintf(label.text, sizeof label.text, " %s=", key);
    const char *at = strstr(whole.text, label.text);
    at = at ? at + strlen(label.text) : "";
    Text value;
    int size = (int)strcspn(at, strcmp(key, "name") == 0 ? "\n" : " \n");
    snprintf(value.text, sizeof value.text, "%.*s", size, at);
    return value;
}

uint64_t script_number(const char *kind, size_t line, const char *key)
{
    return strtoull(script_text(kind, line, key).text, NULL, 0);
}

Address script_address(const char *kind, size_t line)
{
    Text text = script_text(kind, line, "pci");
    unsigned parts[4];
    char *at = text.text;
    for (size_t i = 0; i < 4; i++) {
        parts[i] = (unsigned)strtoul(at, &at, 16);
        at += *at != '\0';
    }
    return (Address){parts[0], parts[1], parts[2], parts[3]};
}

static char handles[256];

void *handle_of(size_t line)
{
    return &handles[line];
}

size_t line_of(const void *handle)
{
    return (const char *)handle - handles;
}

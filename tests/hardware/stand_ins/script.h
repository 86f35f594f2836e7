/* Every stand-in takes its devices from the file that STAND_IN_DEVICES names, and reads it again
 * at each call. A line is a kind and then KEY=VALUE pairs; `name` comes last and may have spaces:
 *
 *     nvml pci=0000:01:00.0 total=34359738368 free=30000000000 name=NVIDIA GeForce RTX 5090
 *
 * Each stand-in's source lists its kinds and keys. With no line, it loads but has no device. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    char text[256];
} Text;

typedef struct {
    unsigned domain, bus, slot, function;
} Address;

unsigned script_count(const char *kind);
/* These give "" or 0 for a line or a key that is not there. */
Text script_text(const char *kind, size_t line, const char *key);
uint64_t script_number(const char *kind, size_t line, const char *key);
Address script_address(const char *kind, size_t line);

/* A vendor's opaque handle for a line, and back. */
void *handle_of(size_t line);
size_t line_of(const void *handle);

/* A made-up machine for each test: a folder with its /proc, /sys and /dev, and a script for the
 * stand-in libraries. It starts as Linux, with 16 MiB of memory, half of it available. */
#pragma once

#include "hardware/survey.h"

#include <cmocka.h>

#define MACHINE_TEST(test) cmocka_unit_test_setup_teardown(test, machine_create, machine_destroy)
int machine_create(void **state);
int machine_destroy(void **state);

/* Before the first survey. */
void machine_runs(berth_v1_Platform platform);
void put_file(const char *folder, const char *name, const char *text);
void put_link(const char *folder, const char *name, const char *target);
/* `driver` may be NULL. Returns the device's folder. */
const char *put_pci(const char *address, const char *class, const char *vendor, const char *driver);
/* See stand_ins/script.h. */
void put_script(const char *lines);

const berth_v1_HardwareProfile *survey(void);
const berth_v1_Gpu *gpu_at(size_t index);
/* A new survey, as "RUNTIMES" and then " | ID NAME [RUNTIMES] FREE/TOTAL FLAGS" for each GPU. */
const char *summary(void);
#define assert_summary(expected) assert_string_equal(summary(), expected)
void assert_problem(size_t gpu, const char *part);
bool is_loaded(const char *library);

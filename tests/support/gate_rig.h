/* Puts a question to the gate, with machines in JSON and an engine whose plans are arithmetic. */
#pragma once

#include "base/list.h"
#include "fit/gate.h"

#include <cmocka.h>

/* A model has 32 layers. An f16 cache takes 128 KiB a token: 1 GiB for 8,192. */
enum { LAYERS = 32, TRAINED = 131072 };
#define OUTPUT_BYTES (GIB / 2)
#define RUNTIME_BYTES (GIB / 2) /* Compute and overhead, on each device. */
#define HOST_BYTES (GIB / 4)    /* Beside a GPU. */

typedef struct {
    const char *fields; /* Of a Gpu, in JSON without the braces. */
    uint64_t total;
    uint64_t taken; /* By other programs. */
    uint64_t held;  /* By models that may be unloaded. */
} Card;

#define NVIDIA "'vendor':'GPU_VENDOR_NVIDIA','runtimes':['RUNTIME_VULKAN','RUNTIME_CUDA']"
#define AMD "'vendor':'GPU_VENDOR_AMD','runtimes':['RUNTIME_VULKAN']"
#define APPLE "'vendor':'GPU_VENDOR_APPLE','runtimes':['RUNTIME_METAL'],'integrated':true"
#define INTEL "'vendor':'GPU_VENDOR_INTEL','runtimes':['RUNTIME_VULKAN'],'integrated':true"
#define SOFTWARE "'runtimes':['RUNTIME_VULKAN'],'software':true"
#define DRIVER_DOWN "'vendor':'GPU_VENDOR_NVIDIA','problem':'load the driver'"

typedef struct {
    Card cards[3];
    uint64_t ram; /* Free. 0: 64 GiB. */
    Keeper keepers[2];

    const char *backends;    /* Those that the engine was built with. NULL: all of them. */
    const char *refused[2];  /* Operations. */
    const char *refused_for; /* A cache type, if they are refused only with that. */

    uint64_t weights; /* Of the layers. */
    uint64_t experts; /* The part of that. */
    uint64_t more_output;
    const char *kind; /* NULL: "generate". */

    const char *settings; /* ModelSettings, in JSON without the braces. */
    uint32_t least_context;

    bool mac;
    bool described;
    bool blind; /* The backends see no device. */
    bool no_dry_run;
    bool gpu_run_fails;
    bool unreadable;
} Question;

extern size_t dry_runs; /* For the last question. */

const berth_v1_Verdict *ask(Question question);
/* The verdict in a line: "pass cuda0", "pass cpu degraded", "block CODE... > SUGGESTION...". */
const char *outline(const berth_v1_Verdict *verdict);
uint32_t context_of(const berth_v1_Verdict *verdict);
const berth_v1_Reason *reason_at(const berth_v1_Verdict *verdict, size_t index);
void assert_mentions(upb_StringView text, const char *part);

/* Everything here lasts until rig_close(). */
extern upb_Arena *rig_arena;
int rig_open(void **state);
int rig_close(void **state);
#define FORMAT(...) (berth_text_format(rig_arena, __VA_ARGS__).data)

typedef struct {
    Question question;
    const char *outline;
} Row;
void check_rows(const Row *rows, size_t count);

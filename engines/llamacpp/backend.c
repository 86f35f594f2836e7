#include "backend.h"

#include "shim.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <uv.h>

static const berth_host *_Atomic services;
static _Thread_local char cause[512];
static _Thread_local bool is_quiet;

void backend_begin(bool quiet)
{
    cause[0] = '\0';
    is_quiet = quiet;
}

const char *backend_cause(void)
{
    /* Lines start with the name of the function that wrote them. */
    size_t name = strspn(cause, "abcdefghijklmnopqrstuvwxyz_");
    const char *text = strncmp(cause + name, ": ", 2) == 0 ? cause + name + 2 : cause;
    return *text ? text : "llama.cpp gave no cause";
}

static void on_log(enum ggml_log_level level, const char *text, void *unused)
{
    char line[sizeof cause];
    snprintf(line, sizeof line, "%.*s", (int)strcspn(text, "\n"), text);
    bool is_error = level == GGML_LOG_LEVEL_ERROR;
    if (is_error && !*cause) {
        memcpy(cause, line, sizeof cause);
    }
    if (*line && level != GGML_LOG_LEVEL_DEBUG && level != GGML_LOG_LEVEL_CONT) {
        services->log(is_error && !is_quiet ? BERTH_LOG_ERROR : BERTH_LOG_DEBUG, line);
    }
}

/* Without this, ggml attaches a debugger for a backtrace, and the worker dies seconds late. */
static void on_abort(const char *message)
{
    services->log(BERTH_LOG_ERROR, message);
}

static void start(void)
{
    llama_log_set(on_log, NULL);
    ggml_set_abort_callback(on_abort);
    shim_mute_log();
#ifdef BACKENDS_ARE_FILES
    Dl_info library;
    dladdr(ggml_version(), &library);
    char folder[4096];
    snprintf(folder, sizeof folder, "%.*s",
             (int)(strrchr(library.dli_fname, '/') - library.dli_fname), library.dli_fname);
    ggml_backend_load_all_from_path(folder);
#endif
    /* With no backend it would search the working folder for one. */
    if (ggml_backend_reg_count()) {
        llama_backend_init();
    }
}

SystemMemory backend_memory(void)
{
    SystemMemory memory = {0};
    services->read_memory(&memory.total, &memory.free);
    return memory;
}

berth_v1_Runtime backend_runtime(ggml_backend_dev_t device)
{
    static const struct {
        const char *name;
        berth_v1_Runtime runtime;
    } BACKENDS[] = {
        {"CUDA", berth_v1_RUNTIME_CUDA},
        {"MTL", berth_v1_RUNTIME_METAL},
        {"Vulkan", berth_v1_RUNTIME_VULKAN},
        {"ROCm", berth_v1_RUNTIME_HIP},
    };
    const char *name = ggml_backend_reg_name(ggml_backend_dev_backend_reg(device));
    for (size_t i = 0; i < sizeof BACKENDS / sizeof BACKENDS[0]; i++) {
        if (strcmp(name, BACKENDS[i].name) == 0) {
            return BACKENDS[i].runtime;
        }
    }
    return berth_v1_RUNTIME_UNSPECIFIED;
}

static void list_devices(const berth_v1_HardwareProfile *hardware, berth_v1_EngineCheck *check,
                         upb_Arena *arena)
{
    size_t count = 0;
    const berth_v1_Gpu *const *gpus =
        hardware ? berth_v1_HardwareProfile_gpus(hardware, &count) : NULL;
    for (size_t i = 0; i < ggml_backend_dev_count() && count; i++) {
        ggml_backend_dev_t device = ggml_backend_dev_get(i);
        berth_v1_Runtime runtime = backend_runtime(device);
        if (!runtime) {
            continue;
        }
        berth_v1_EngineDevice *out = berth_v1_EngineCheck_add_devices(check, arena);
        berth_v1_EngineDevice_set_name(out, berth_text(ggml_backend_dev_name(device)));
        berth_v1_EngineDevice_set_runtime(out, runtime);
        berth_v1_EngineDevice_set_description(
            out, berth_text_mend(arena, berth_text(ggml_backend_dev_description(device))));
        /* The address costs a CUDA context, which a full card refuses: ask only where it tells
         * cards apart. */
        size_t rivals = 0;
        for (size_t j = 0; j < count; j++) {
            size_t size = 0;
            const int32_t *runtimes = berth_v1_Gpu_runtimes(gpus[j], &size);
            while (size--) {
                rivals += runtimes[size] == (int32_t)runtime;
            }
        }
        if (rivals > 1) {
            struct ggml_backend_dev_props properties;
            ggml_backend_dev_get_props(device, &properties);
            berth_v1_EngineDevice_set_gpu_id(out, berth_text(properties.device_id));
        }
    }
}

static upb_StringView describe_build(ggml_backend_dev_t cpu, upb_Arena *arena)
{
    ggml_backend_reg_t backend = ggml_backend_dev_backend_reg(cpu);
    ggml_backend_get_features_t get_features =
        (ggml_backend_get_features_t)ggml_backend_reg_get_proc_address(backend,
                                                                       "ggml_backend_get_features");
    upb_StringView text = berth_text_format(arena, "llama.cpp %s; CPU code:", llama_version());
    for (const struct ggml_backend_feature *feature = get_features(backend); feature->name;
         feature++) {
        text = berth_text_format(arena, "%s %s", text.data, feature->name);
    }
    return text;
}

void backend_check(const berth_host *host, berth_bytes request, berth_reply *reply)
{
    static uv_once_t once = UV_ONCE_INIT;
    services = host;
    backend_begin(true);
    uv_once(&once, start);

    upb_Arena *arena = upb_Arena_New();
    const berth_v1_CheckRequest *asked = BERTH_DECODE(CheckRequest, request, arena);
    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    if (cpu) {
        berth_v1_Reply *result = berth_v1_Reply_new(arena);
        berth_v1_EngineCheck *check = berth_v1_Reply_mutable_check(result, arena);
        berth_v1_EngineCheck_set_detail(check, describe_build(cpu, arena));
        if (asked && berth_v1_CheckRequest_list_devices(asked)) {
            list_devices(berth_v1_CheckRequest_hardware(asked), check, arena);
        }
        berth_reply_with(reply, result, arena);
    } else {
        berth_error error;
        BERTH_FAIL(&error, DECLINED, "none of llama.cpp's CPU backends could be loaded");
        berth_reply_error(reply, &error);
    }
    upb_Arena_Free(arena);
}

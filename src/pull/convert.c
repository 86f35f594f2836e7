#include "pull/convert.h"

#include "base/files.h"
#include "base/install.h"
#include "model/checksum.h"
#include "model/file_name.h"
#include "pull/download.h"
#include "pull/host.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#define CONVERTER "share/berth/converter"
#define QUANTIZER "lib/berth/llamacpp/llama-quantize"

#ifdef __APPLE__
#define USUAL_CACHE "Library/Caches"
#else
#define USUAL_CACHE ".cache"
#endif

/* The converter writes the first four itself. The rest are those of llama-quantize that need no
 * importance matrix. */
static const char *const QUANTIZATIONS[] = {
    "F32",    "F16",  "BF16", "Q8_0",   "Q6_K",   "Q5_K_M", "Q5_K_S", "Q5_1",   "Q5_0", "Q4_K_M",
    "Q4_K_S", "Q4_1", "Q4_0", "IQ4_NL", "IQ4_XS", "Q3_K_L", "Q3_K_M", "Q3_K_S", "Q2_K",
};
enum { WRITTEN_DIRECTLY = 4 };

static bool is_among_first(const char *quantization, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(QUANTIZATIONS[i], quantization) == 0) {
            return true;
        }
    }
    return false;
}

bool convert_check_quantization(const char *quantization, berth_error *error)
{
    if (is_among_first(quantization, COUNT_OF(QUANTIZATIONS))) {
        return true;
    }
    BERTH_FAIL(error, MODEL_NOT_FOUND, "they convert not to %s but to", quantization);
    for (size_t i = 0; i < COUNT_OF(QUANTIZATIONS); i++) {
        BERTH_FAIL(error, MODEL_NOT_FOUND, "%s%s %s", error->message, i ? "," : "",
                   QUANTIZATIONS[i]);
    }
    return false;
}

static bool install_environment(const char *recipe, const char *prefix, int lock, upb_Arena *arena,
                                berth_error *error)
{
    /* Where these are shell functions, a variable has the program's path. */
    const char *const installers[] = {"micromamba", variable_or("MAMBA_EXE", "mamba"),
                                      variable_or("CONDA_EXE", "conda")};
    for (size_t i = 0; i < COUNT_OF(installers); i++) {
        const char *const arguments[] = {installers[i], "env",    "create", "--yes", "--prefix",
                                         prefix,        "--file", recipe,   NULL};
        Program program = {
            .arguments = arguments,
            .log = berth_text_format(arena, "%s.log", prefix).data,
            .lock = lock,
        };
        if (program_run(&program, error)) {
            return true;
        }
        if (error->code != berth_v1_ERROR_CODE_NOT_FOUND) {
            return berth_error_wrap(error, "%s could not install the converter", installers[i]);
        }
    }
    return BERTH_FAIL(error, UNSUPPORTED,
                      "converting safetensors needs micromamba, mamba or conda; install one, or "
                      "pull a repository that has GGUF files");
}

const char *convert_prepare(const char *quantization, const Progress *progress, upb_Arena *arena,
                            berth_error *error)
{
    if (!is_among_first(quantization, WRITTEN_DIRECTLY) &&
        !file_status(install_path(arena, QUANTIZER)).exists) {
        BERTH_FAIL(error, UNSUPPORTED, "this build has no llama-quantize to make %s; ask for %s",
                   quantization, CONVERT_DEFAULT_QUANTIZATION);
        return NULL;
    }
    /* Named after its recipe, so that each release of Berth finds the one that it needs. */
    const char *recipe = install_path(arena, CONVERTER "/environment.yml");
    const char *hash = checksum_file(recipe, CHECKSUM_SHA256, progress, "", arena, error);
    if (!hash) {
        berth_error_wrap(error, "this build has no converter");
        return NULL;
    }
    const char *prefix =
        berth_text_format(arena, "%s/berth/converter-%.12s", cache_home(USUAL_CACHE, arena), hash)
            .data;
    const char *python = path_join(arena, prefix, "bin/python");
    const char *mark = path_join(arena, prefix, ".complete");
    int lock = lock_take(berth_text_format(arena, "%s.lock", prefix).data, progress,
                         "Waiting for another pull to install the converter", error);
    if (lock < 0) {
        return NULL;
    }
    bool ok = file_status(mark).exists && file_status(python).exists;
    if (!ok) {
        progress_report(progress, "Installing the converter (only once; it takes a few minutes)", 0,
                        0);
        ok = folder_remove(prefix, error) &&
             install_environment(recipe, prefix, lock, arena, error) &&
             file_replace(mark, (berth_bytes){"", 0}, error);
    }
    close(lock);
    return ok ? python : NULL;
}

static bool stage(const List *files, const char *work, const char *staging, upb_Arena *arena,
                  berth_error *error)
{
    for (size_t i = 0; i < files->count; i++) {
        const RemoteFile *file = files->items[i];
        const char *path = path_join(arena, staging, file->path);
        if (!folder_make(path_parent(arena, path), error) ||
            !file_share(download_path(work, file, arena), path, error)) {
            return false;
        }
    }
    return true;
}

/* Ends in NULL. */
static List converter_command(const Conversion *conversion, const char *staging,
                              const char *quantization, upb_Arena *arena)
{
    bool is_direct = is_among_first(quantization, WRITTEN_DIRECTLY);
    bool is_hollow = conversion->is_header_only;
    const char *const words[] = {
        conversion->python,
        "-IBXutf8",
        install_path(arena,
                     is_hollow ? CONVERTER "/convert_header.py" : CONVERTER "/convert_safely.py"),
        is_hollow ? install_path(arena, QUANTIZER) : NULL,
        is_hollow ? (is_direct ? "" : quantization) : NULL,
        staging,
        "--outtype",
        is_direct ? text_in_case(quantization, tolower, arena) : "auto",
        "--outfile",
        "converted.gguf",
    };
    List command = {0};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (words[i]) {
            list_add(&command, (void *)words[i]);
        }
    }
    list_add(&command, NULL);
    return command;
}

const char *convert_files(const Hub *hub, const Selection *selection, const Conversion *conversion,
                          berth_error *error)
{
    upb_Arena *arena = hub->arena;
    const char *work = conversion->work;
    const char *quantization = selection->quantization;
    const char *title = path_name(hub->repository);
    const char *scratch = path_join(arena, work, "convert");
    /* The converter reads the model's title from this folder's name. */
    const char *staging = path_join(arena, path_join(arena, scratch, "staging"), title);
    const char *result =
        berth_text_format(arena, "%s/%s-%s.gguf", scratch, title, quantization).data;
    bool is_one_step = conversion->is_header_only || is_among_first(quantization, WRITTEN_DIRECTLY);

    /* Nothing of the user's: no token, and an empty home, with no modules cached in it. */
    const char *const environment[] = {berth_text_format(arena, "HOME=%s", scratch).data,
                                       berth_text_format(arena, "TMPDIR=%s", scratch).data,
                                       "PATH=/usr/bin:/bin",
                                       "USER=berth",
                                       "HF_HUB_OFFLINE=1",
                                       NULL};
    List convert = converter_command(conversion, staging, quantization, arena);
    const char *const quantize[] = {install_path(arena, QUANTIZER), "converted.gguf",
                                    "quantized.gguf", quantization, NULL};
    Program program = {
        .arguments = (const char *const *)convert.items,
        .environment = environment,
        .folder = scratch,
        .log = path_join(arena, work, "convert.log"),
        .lock = conversion->lock,
        .loses_log = conversion->is_header_only,
    };

    const char *verb = conversion->is_header_only ? "Planning the conversion" : "Converting";
    progress_report(hub->progress, berth_text_format(arena, "%s to %s", verb, quantization).data, 0,
                    0);
    bool ok = folder_remove(scratch, error) &&
              stage(&selection->files, work, staging, arena, error) && program_run(&program, error);
    list_free(&convert);
    program.arguments = quantize;
    ok = ok && (is_one_step || program_run(&program, error)) &&
         file_settle(path_join(arena, scratch, is_one_step ? "converted.gguf" : "quantized.gguf"),
                     result, error);
    if (!ok) {
        berth_error
            ignored; /* The downloads stay, and a half-written result would only take room. */
        folder_remove(scratch, &ignored);
        berth_error_wrap(error, "cannot convert %s", hub->repository);
    }
    return ok ? result : NULL;
}

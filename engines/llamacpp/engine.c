#include "backend.h"
#include "inspect.h"
#include "model.h"
#include "plan.h"

static const char *const KINDS[] = {"generate", NULL};
static const char *const RUNTIMES[] = {BUILT_RUNTIMES, NULL};
static const char *const FORMATS[] = {"gguf", NULL};
static const char *const FEATURES[] = {"choices", "logprobs", "resume", NULL};

static const berth_engine ENGINE = {
    BERTH_ENGINE_HEADER,
    .name = "llamacpp",
    .version = ENGINE_VERSION,
    .priority = 100,
    .kinds = KINDS,
    .runtimes = RUNTIMES,
    .native_formats = FORMATS,
    .features = FEATURES,
    .check = backend_check,
    .inspect = inspect_files,
    .plan = plan_model,
    .load = model_load,
    .unload = model_unload,
    .open = stream_open,
    .resume = stream_resume,
    .cancel = stream_cancel,
    .close = stream_close,
    .report = model_report,
    .trim = model_trim,
    .limit_threads = model_limit_threads,
};

BERTH_PLUGIN(ENGINE)

#include "setup.h"

#include "backend.h"
#include "gguf_file.h"
#include "guesser.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Streams at once, unless the owner says. A sliding window or a recurrent state costs memory for
 * each stream whether or not it is in use; plain attention costs none. */
enum { GPU_STREAMS = 32, CPU_STREAMS = 16, STATEFUL_STREAMS = 4 };
/* A longer stream goes on without the draft model. */
enum { DRAFT_TOKENS = 8192 };

static bool find_devices(Setup *setup, const Spec *spec, bool dry_run, berth_error *error)
{
    const upb_StringView *names = berth_v1_LoadOptions_devices(spec->options, &setup->device_count);
    size_t share_count = 0;
    const uint32_t *shares = berth_v1_LoadOptions_shares(spec->options, &share_count);
    int32_t described = dry_run ? berth_v1_LoadOptions_described_runtime(spec->options) : 0;
    if (setup->device_count > MOST_DEVICES) {
        return BERTH_FAIL(error, INVALID_SETTING, "llama.cpp takes at most %d GPUs", MOST_DEVICES);
    }
    for (size_t i = 0; i < setup->device_count; i++) {
        const char *name = berth_text_copy(spec->arena, names[i]).data;
        ggml_backend_dev_t real = described ? NULL : ggml_backend_dev_by_name(name);
        if (!described && !real) {
            return BERTH_FAIL(error, ENGINE_FAILED, "llama.cpp no longer sees the device %s", name);
        }
        paper_device_init(&setup->paper[i], name, real);
        setup->devices[i] = dry_run ? &setup->paper[i].device : real;
        setup->shares[i] = i < share_count ? (float)shares[i] : 1;
        setup->runtime = real ? backend_runtime(real) : (berth_v1_Runtime)described;
    }
    return true;
}

static struct llama_model_params model_parameters(Setup *setup, const Spec *spec, bool dry_run)
{
    struct llama_model_params parameters = llama_model_default_params();
    parameters.devices = setup->devices;
    parameters.tensor_split = setup->shares;
    parameters.tensor_buft_overrides = setup->overrides;
    parameters.n_gpu_layers = setup->device_count ? -1 : 0;
    if (berth_v1_LoadOptions_has_gpu_layers(spec->options)) {
        /* llama.cpp counts the output as a layer. */
        parameters.n_gpu_layers = (int32_t)berth_v1_LoadOptions_gpu_layers(spec->options) + 1;
    }
    bool experts_in_ram = berth_v1_LoadOptions_experts_in_ram(spec->options);
    if (experts_in_ram || setup->device_count > 1) {
        /* Any override turns off pipelining over GPUs, whose extra buffers a dry run cannot see
         * and which gains nothing with one batch in flight. */
        setup->overrides[0].pattern = experts_in_ram ? "\\.ffn_[a-z_]+exps" : "^$";
        setup->overrides[0].buft = ggml_backend_cpu_buffer_type();
    }
    /* Beside a GPU, weights in system memory stay plain, so that the GPU can read them. */
    parameters.use_extra_bufts = !setup->device_count;
    if (dry_run) {
        parameters.no_alloc = true;
        parameters.load_mode = LLAMA_LOAD_MODE_NONE;
    }
    return parameters;
}

static void choose_context(Setup *setup, const berth_v1_LoadOptions *options)
{
    const struct llama_model *model = setup->model;
    bool is_recurrent = llama_model_is_recurrent(model) || llama_model_is_hybrid(model);
    bool is_stateful = llama_model_n_swa(model) > 0 || is_recurrent;
    /* A recurrent state cannot take a wrong guess back. */
    setup->speculates = berth_v1_LoadOptions_speculate(options) && !is_recurrent;
    setup->is_wholly_on_gpu = setup->device_count &&
                              !berth_v1_LoadOptions_has_gpu_layers(options) &&
                              !berth_v1_LoadOptions_experts_in_ram(options);
    uint32_t usual = is_stateful           ? STATEFUL_STREAMS
                     : setup->device_count ? GPU_STREAMS
                                           : CPU_STREAMS;
    uint32_t parallel = berth_v1_LoadOptions_parallel(options);
    setup->parallel = parallel ? parallel : usual;

    upb_StringView type = berth_v1_LoadOptions_cache_type(options);
    uint32_t tokens =
        MAX(berth_v1_LoadOptions_cache_tokens(options), berth_v1_LoadOptions_context(options));
    struct llama_context_params *context = &setup->context;
    *context = llama_context_default_params();
    context->n_ctx =
        roundup(tokens ? tokens : (uint32_t)llama_model_n_ctx_train(model), CACHE_STEP);
    context->n_batch = context->n_ubatch = BATCH_TOKENS;
    /* Sequences beyond the running streams hold finished conversations. */
    context->n_seq_max = is_stateful ? setup->parallel : MAX(setup->parallel, usual);
    context->n_outputs_max = MAX(context->n_seq_max, setup->speculates ? MOST_GUESSES + 1 : 0);
    context->type_k = context->type_v = berth_text_is(type, "q8_0")   ? GGML_TYPE_Q8_0
                                        : berth_text_is(type, "q4_0") ? GGML_TYPE_Q4_0
                                                                      : GGML_TYPE_F16;
    /* In a split, the GPU helps with the CPU's layers. llama.cpp would take that for a lack of
     * flash attention, and do without it at the cost of gigabytes. */
    if (berth_v1_LoadOptions_has_gpu_layers(options)) {
        context->flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
    }
    context->kv_unified = true;
    context->swa_full = false;
    if (berth_v1_LoadOptions_threads(options)) {
        context->n_threads = context->n_threads_batch =
            (int32_t)berth_v1_LoadOptions_threads(options);
    }
}

static bool load_adapters(Setup *setup, const Spec *spec, berth_error *error)
{
    setup->adapters = upb_Arena_Malloc(spec->arena, (spec->adapter_count + 1) * sizeof(void *));
    setup->adapter_scales =
        upb_Arena_Malloc(spec->arena, (spec->adapter_count + 1) * sizeof(float));
    setup->adapter_count = spec->adapter_count;
    for (size_t i = 0; i < spec->adapter_count; i++) {
        setup->adapter_scales[i] = 1;
        setup->adapters[i] = llama_adapter_lora_init(setup->model, spec->adapters[i]);
        if (!setup->adapters[i]) {
            return BERTH_FAIL(error, BAD_MODEL, "%s: %s", file_name_of(spec->adapters[i]),
                              backend_cause());
        }
    }
    return true;
}

static bool check_draft(const Setup *setup, Setup *draft, berth_error *error)
{
    const struct llama_vocab *ours = llama_model_get_vocab(setup->model);
    const struct llama_vocab *theirs = llama_model_get_vocab(draft->model);
    /* Sizes of one family pad their vocabulary differently. */
    int32_t count = MIN(llama_vocab_n_tokens(ours), llama_vocab_n_tokens(theirs));
    int32_t differing = abs(llama_vocab_n_tokens(ours) - llama_vocab_n_tokens(theirs));
    for (llama_token token = 0; token < count; token++) {
        differing +=
            strcmp(llama_vocab_get_text(ours, token), llama_vocab_get_text(theirs, token)) != 0;
    }
    draft->shared_vocabulary = count;
    if (!setup->speculates || llama_model_is_recurrent(draft->model) ||
        llama_model_is_hybrid(draft->model)) {
        return BERTH_FAIL(error, INVALID_SETTING,
                          "it needs 'speculate', and two models with no recurrent state");
    }
    return differing <= count / 100 ||
           BERTH_FAIL(error, INVALID_SETTING,
                      "its vocabulary differs from the model's in %d tokens", differing);
}

static bool open_draft(Setup *setup, const Spec *spec, bool dry_run, berth_error *error)
{
    Spec own;
    setup->draft = BERTH_NEW(Setup);
    if (!spec_of_draft(spec, &own, error) || !setup_open(setup->draft, &own, dry_run, error) ||
        !check_draft(setup, setup->draft, error)) {
        return berth_error_wrap(error, "the draft model");
    }
    setup->draft->context.swa_full = true; /* It goes back as far as the next prompt needs. */
    setup->draft_context =
        setup_new_context(setup->draft, MIN(setup->context.n_ctx, DRAFT_TOKENS), error);
    return setup->draft_context != NULL;
}

bool setup_open(Setup *setup, const Spec *spec, bool dry_run, berth_error *error)
{
    *setup = (Setup){.runtime = berth_v1_RUNTIME_CPU};
    if (!find_devices(setup, spec, dry_run, error)) {
        return false;
    }
    backend_begin(dry_run);
    setup->model = llama_model_load_from_splits(spec->shards, spec->shard_count,
                                                model_parameters(setup, spec, dry_run));
    if (!setup->model) {
        return BERTH_FAIL(error, BAD_MODEL, "%s: %s", file_name_of(spec->shards[0]),
                          backend_cause());
    }
    if (llama_model_has_encoder(setup->model) || llama_model_is_diffusion(setup->model)) {
        return BERTH_FAIL(error, BAD_MODEL, "%s is not a decoder-only model, as this engine needs",
                          file_name_of(spec->shards[0]));
    }
    choose_context(setup, spec->options);
    return load_adapters(setup, spec, error) && (!berth_v1_LoadOptions_has_draft(spec->options) ||
                                                 open_draft(setup, spec, dry_run, error));
}

void setup_close(Setup *setup)
{
    if (setup->draft) {
        llama_free(setup->draft_context);
        setup_close(setup->draft);
        free(setup->draft);
    }
    llama_model_free(setup->model);
}

struct llama_context *setup_new_context(const Setup *setup, uint32_t cache_tokens,
                                        berth_error *error)
{
    struct llama_context_params parameters = setup->context;
    parameters.n_ctx = cache_tokens;
    struct llama_context *context = llama_init_from_model(setup->model, parameters);
    if (!context) {
        BERTH_FAIL(error, ENGINE_FAILED, "cannot set up a context of %u tokens: %s", cache_tokens,
                   backend_cause());
    } else if (setup->adapter_count) {
        llama_set_adapters_lora(context, setup->adapters, setup->adapter_count,
                                setup->adapter_scales);
    }
    return context;
}

#include "gate_rig.h"

#include <string.h>
#include <sys/param.h>

upb_Arena *rig_arena;
size_t dry_runs;

int rig_open(void **state)
{
    rig_arena = upb_Arena_New();
    return 0;
}

int rig_close(void **state)
{
    upb_Arena_Free(rig_arena);
    return 0;
}

/* Single quotes stand for double ones. */
static void *parse(const char *type, const char *fields)
{
    char *text = (char *)FORMAT("{%s}", fields ? fields : "");
    for (char *quote = text; (quote = strchr(quote, '\''));) {
        *quote = '"';
    }
    berth_error error;
    void *message = schema_from_json(type, berth_text(text), rig_arena, &error);
    if (!message) {
        fail_msg("%s: %s", text, error.message);
    }
    return message;
}

static const char *memory_field(uint64_t total, uint64_t free)
{
    return FORMAT("'memory':{'totalBytes':%zu,'freeBytes':%zu}", (size_t)total, (size_t)free);
}

static berth_v1_HardwareProfile *make_hardware(const Question *question)
{
    const char *gpus = "";
    uint64_t sizes[COUNT_OF(question->cards)];
    size_t count = 0;
    for (; count < COUNT_OF(question->cards) && question->cards[count].fields; count++) {
        const Card *card = &question->cards[count];
        sizes[count] = card->total;
        gpus = FORMAT("%s%s{'id':'%zu','name':'card %zu',%s,%s}", gpus, count ? "," : "", count,
                      count, card->fields, memory_field(card->total, card->total - card->taken));
    }
    uint64_t ram = question->ram ? question->ram : 64 * GIB;
    berth_v1_HardwareProfile *hardware = parse(
        "HardwareProfile", FORMAT("'platform':'PLATFORM_%s','gpus':[%s],%s",
                                  question->mac ? "MACOS" : "LINUX", gpus, memory_field(ram, ram)));
    return question->described
               ? described_hardware(hardware, sizes, count, berth_v1_RUNTIME_CUDA, rig_arena)
               : hardware;
}

static berth_v1_EngineInfo *make_engine(const Question *question)
{
    static const char *const BACKENDS[] = {"HIP", "VULKAN", "CUDA", "METAL"};
    const char *runtimes = "'RUNTIME_CPU'";
    const char *devices = "";
    for (size_t i = 0; i < COUNT_OF(BACKENDS); i++) {
        if (question->backends && !strstr(question->backends, BACKENDS[i])) {
            continue;
        }
        runtimes = FORMAT("%s,'RUNTIME_%s'", runtimes, BACKENDS[i]);
        for (size_t j = 0; j < COUNT_OF(question->cards) && !question->blind; j++) {
            devices = FORMAT("%s%s{'name':'%s%zu','runtime':'RUNTIME_%s','gpuId':'%zu'}", devices,
                             *devices ? "," : "", BACKENDS[i], j, BACKENDS[i], j);
        }
    }
    return parse("EngineInfo",
                 FORMAT("'name':'sums','capabilities':{'runtimes':[%s]},'check':{'devices':[%s]}",
                        runtimes, devices));
}

/* As llama.cpp does it: the last layers and the output go to the GPUs, by their shares. */
static void lay_out(const Question *question, const berth_v1_LoadOptions *options,
                    berth_v1_MemoryPlan *plan)
{
    size_t gpus = 0;
    const upb_StringView *names = berth_v1_LoadOptions_devices(options, &gpus);
    const uint32_t *shares = berth_v1_LoadOptions_shares(options, NULL);
    upb_StringView type = berth_v1_LoadOptions_cache_type(options);
    uint64_t token_bytes = berth_text_is(type, "q8_0")   ? 2176
                           : berth_text_is(type, "q4_0") ? 1152
                                                         : 4096;
    uint64_t cache = token_bytes * roundup(berth_v1_LoadOptions_cache_tokens(options), 256);
    uint64_t in_ram = berth_v1_LoadOptions_experts_in_ram(options) ? question->experts : 0;
    uint64_t weights = (question->weights - in_ram) / LAYERS;
    uint64_t layers = berth_v1_LoadOptions_has_gpu_layers(options)
                          ? berth_v1_LoadOptions_gpu_layers(options)
                          : LAYERS;
    uint64_t all_shares = 0;
    for (size_t i = 0; i < gpus; i++) {
        all_shares += shares[i];
    }
    for (uint64_t i = 0, dealt = 0, shares_so_far = 0; i < MAX(gpus, 1); i++) {
        shares_so_far += gpus ? shares[i] : 1;
        uint64_t end = howmany(shares_so_far * (layers + 1), MAX(all_shares, 1));
        bool has_output = dealt <= layers && end > layers;
        berth_v1_DeviceMemory *memory = berth_v1_MemoryPlan_add_devices(plan, rig_arena);
        berth_v1_DeviceMemory_set_device(memory, gpus ? berth_text_copy(rig_arena, names[i])
                                                      : berth_text("cpu"));
        berth_v1_DeviceMemory_set_weights_bytes(
            memory, ((end - dealt - has_output) * weights) +
                        (has_output * (OUTPUT_BYTES + question->more_output)));
        berth_v1_DeviceMemory_set_cache_bytes(memory, (end - dealt - has_output) * cache);
        berth_v1_DeviceMemory_set_compute_bytes(memory, RUNTIME_BYTES / 4);
        berth_v1_DeviceMemory_set_overhead_bytes(memory, RUNTIME_BYTES / 4 * 3);
        dealt = end;
    }
    berth_v1_MemoryPlan_set_host_bytes(
        plan, gpus ? HOST_BYTES + in_ram + ((LAYERS - layers) * (weights + cache)) : 0);
}

static const berth_v1_Reply *dry_run(const Question *question, const berth_v1_LoadOptions *options)
{
    size_t gpus = 0;
    berth_v1_LoadOptions_devices(options, &gpus);
    if (question->no_dry_run || (gpus && question->gpu_run_fails)) {
        return parse("Reply", FORMAT("'error':{'code':'ERROR_CODE_%s','message':'no luck'}",
                                     question->no_dry_run ? "UNSUPPORTED" : "WORKER_DIED"));
    }
    berth_v1_Reply *reply = berth_v1_Reply_new(rig_arena);
    berth_v1_MemoryPlan *plan = berth_v1_Reply_mutable_plan(reply, rig_arena);
    lay_out(question, options, plan);
    berth_v1_MemoryPlan_set_estimate(plan, berth_v1_LoadOptions_described_runtime(options));
    bool refuses =
        gpus && (!question->refused_for ||
                 berth_text_is(berth_v1_LoadOptions_cache_type(options), question->refused_for));
    for (size_t i = 0; refuses && i < COUNT_OF(question->refused) && question->refused[i]; i++) {
        berth_v1_MemoryPlan_add_unsupported_operations(plan, berth_text(question->refused[i]),
                                                       rig_arena);
    }
    return reply;
}

typedef struct {
    berth_bytes options;
    const berth_v1_Reply *reply;
} Known;

static const berth_v1_Reply *find_plan(void *plans, const berth_v1_LoadOptions *options)
{
    berth_bytes key = BERTH_ENCODE(LoadOptions, options, rig_arena);
    for (const Known *known = plans; known->reply; known++) {
        if (known->options.size == key.size && !memcmp(known->options.data, key.data, key.size)) {
            return known->reply;
        }
    }
    return NULL;
}

const berth_v1_Verdict *ask(Question question)
{
    Known plans[128] = {0};
    FitInput input = {
        .hardware = make_hardware(&question),
        .engine = make_engine(&question),
        .model = parse("Model", FORMAT("'name':'m','sizeBytes':%zu", (size_t)question.weights)),
        .inspection = parse(
            "Reply",
            question.unreadable
                ? "'error':{'code':'ERROR_CODE_BAD_MODEL','message':'lacks a key'}"
                : FORMAT("'info':{'kinds':['%s'],'layers':%d,'trainedContext':%d,'experts':%d}",
                         question.kind ? question.kind : "generate", LAYERS, TRAINED,
                         question.experts ? 8 : 0)),
        .settings = parse("ModelSettings", question.settings),
        .described = question.described,
        .least_context = question.least_context,
        .keepers = question.keepers,
        .find_plan = find_plan,
        .plans = plans,
    };
    input.free_at_most = amounts_free(input.hardware);
    for (size_t i = 0; i < COUNT_OF(question.keepers) && question.keepers[i].name.size; i++) {
        input.free_at_most = amounts_minus(input.free_at_most, &question.keepers[i].reserved);
        input.keeper_count++;
    }
    input.free_now = input.free_at_most;
    for (size_t i = 0; i < COUNT_OF(question.cards); i++) {
        input.free_now.bytes[FIRST_GPU_POOL + i] -= question.cards[i].held;
    }
    FitResult result;
    for (dry_runs = 0; (result = fit_decide(&input, rig_arena)).missing; dry_runs++) {
        assert_true(dry_runs + 1 < COUNT_OF(plans));
        plans[dry_runs] = (Known){BERTH_ENCODE(LoadOptions, result.missing, rig_arena),
                                  dry_run(&question, result.missing)};
    }
    return result.verdict;
}

const char *outline(const berth_v1_Verdict *verdict)
{
    if (verdict_passes(verdict)) {
        const berth_v1_Evidence *evidence = berth_v1_Verdict_evidence(verdict);
        const berth_v1_LoadOptions *options = berth_v1_Verdict_options(verdict);
        return FORMAT("pass %s%s%s%s%s", berth_v1_Evidence_device(evidence).data,
                      berth_v1_LoadOptions_experts_in_ram(options) ? " experts" : "",
                      berth_v1_LoadOptions_has_gpu_layers(options) ? " split" : "",
                      berth_v1_Verdict_degraded(verdict).size ? " degraded" : "",
                      berth_v1_Evidence_evicts(evidence) ? " evicts" : "");
    }
    const char *text = "block";
    size_t count = 0;
    const berth_v1_Reason *const *reasons = berth_v1_Verdict_reasons(verdict, &count);
    for (size_t i = 0; i < count; i++) {
        text = FORMAT("%s %s", text, berth_v1_Reason_code(reasons[i]).data);
    }
    reasons = berth_v1_Verdict_suggestions(verdict, &count);
    for (size_t i = 0; i < count; i++) {
        text = FORMAT("%s %s%s", text, i ? "" : "> ", berth_v1_Reason_code(reasons[i]).data);
    }
    return text;
}

uint32_t context_of(const berth_v1_Verdict *verdict)
{
    assert_true(verdict_passes(verdict));
    return berth_v1_Evidence_context(berth_v1_Verdict_evidence(verdict));
}

const berth_v1_Reason *reason_at(const berth_v1_Verdict *verdict, size_t index)
{
    size_t count = 0;
    const berth_v1_Reason *const *reasons = berth_v1_Verdict_reasons(verdict, &count);
    assert_true(index < count);
    return reasons[index];
}

void assert_mentions(upb_StringView text, const char *part)
{
    if (!strstr(berth_text_copy(rig_arena, text).data, part)) {
        fail_msg("'%s' is not in: %.*s", part, BERTH_TEXT_ARGS(text));
    }
}

void check_rows(const Row *rows, size_t count)
{
    size_t wrong = 0;
    for (size_t i = 0; i < count; i++) {
        const char *found = outline(ask(rows[i].question));
        if (strcmp(found, rows[i].outline) != 0) {
            print_error("row %zu: '%s', not '%s'\n", i, found, rows[i].outline);
            wrong++;
        }
    }
    assert_int_equal(wrong, 0);
}

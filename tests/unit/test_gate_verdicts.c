/* A verdict's figures, reasons and suggestions. */
#include "gate_rig.h"

#include <string.h>

#define FIXED (OUTPUT_BYTES + RUNTIME_BYTES)
#define AT_8K .settings = "'context':8192"

static void a_pass_has_its_evidence(void **state)
{
    const berth_v1_Verdict *verdict = ask((Question){.cards = {{NVIDIA, 24 * GIB, GIB}},
                                                     .weights = 8 * GIB,
                                                     .settings = "'context':8192,'parallel':3"});
    const berth_v1_Evidence *evidence = berth_v1_Verdict_evidence(verdict);
    const berth_v1_MemoryPlan *plan = berth_v1_Verdict_plan(verdict);
    assert_int_equal(context_of(verdict), 8192);
    assert_mentions(berth_v1_Evidence_model(evidence), "m");
    assert_mentions(berth_v1_Evidence_backend(evidence), "cuda");
    assert_mentions(berth_v1_Evidence_device_name(evidence), "card 0");
    assert_int_equal(berth_v1_Evidence_gpu_layers(evidence), LAYERS);
    assert_int_equal(berth_v1_Evidence_layers(evidence), LAYERS);
    assert_int_equal(berth_v1_Evidence_available_bytes(evidence), 23 * GIB);
    assert_int_equal(berth_v1_Evidence_headroom_bytes(evidence), 11 * GIB);
    assert_int_equal(berth_v1_MemoryPlan_weights_bytes(plan), (8 * GIB) + OUTPUT_BYTES);
    assert_int_equal(berth_v1_MemoryPlan_cache_bytes(plan), 3 * GIB);
    assert_int_equal(berth_v1_MemoryPlan_total_bytes(plan), 12 * GIB);
    assert_false(berth_v1_MemoryPlan_estimate(plan));
    assert_int_equal(dry_runs, 1);
}

static void one_byte_decides(void **state)
{
    const uint64_t enough = (9 * GIB) + FIXED;
    const struct {
        Question question;
        const char *code;
    } cases[] = {
        {{AT_8K, .weights = 8 * GIB, .cards = {{NVIDIA, enough}}}, "partial_gpu_split"},
        {{.weights = 35 * GIB / 4, .cards = {{NVIDIA, enough}}}, "partial_gpu_split"},
        {{AT_8K, .weights = 8 * GIB, .ram = enough}, "insufficient_ram"},
        {{AT_8K, .cards = {{NVIDIA, enough}}, .ram = HOST_BYTES}, "insufficient_ram"},
        {{AT_8K, .weights = 8 * GIB, .cards = {{APPLE, enough}}, .mac = true,
          .ram = enough + HOST_BYTES},
         "insufficient_ram"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Question question = cases[i].question;
        assert_true(verdict_passes(ask(question)));
        --*(question.ram ? &question.ram : &question.cards[0].total);
        const berth_v1_Reason *reason = reason_at(ask(question), 0);
        assert_mentions(berth_v1_Reason_code(reason), cases[i].code);
        assert_int_equal(berth_v1_Reason_bytes_short(reason), 1);
    }
}

static void a_shortage_says_how_many_layers_would_fit(void **state)
{
    for (uint64_t layers = 0; layers < LAYERS; layers++) {
        const berth_v1_Reason *reason =
            reason_at(ask((Question){AT_8K, .weights = 31 * GIB,
                                     .cards = {{NVIDIA, 48 * GIB, ((48 - layers) * GIB) - FIXED}}}),
                      0);
        assert_int_equal(berth_v1_Reason_layers_that_fit(reason), layers);
        assert_int_equal(berth_v1_Reason_bytes_short(reason), (LAYERS - layers) * GIB);
    }
}

static void every_reason_is_given(void **state)
{
    const Row rows[] = {
        {{.cards = {{NVIDIA, 8 * GIB}},
          .ram = 1,
          .weights = 20 * GIB,
          .refused = {"ROPE", "SSM_SCAN"}},
         "block unsupported_layer unsupported_layer partial_gpu_split insufficient_ram"},
        {{.cards = {{AMD, 8 * GIB}}, .ram = 1, .weights = 20 * GIB, .backends = "CUDA"},
         "block wrong_backend_for_platform partial_gpu_split insufficient_ram"},
        {{.cards = {{DRIVER_DOWN}}, .unreadable = true},
         "block metadata_unreadable no_gpu_backend"},
        {{.unreadable = true}, "block metadata_unreadable"},
        {{.cards = {{NVIDIA, 8 * GIB}}, .gpu_run_fails = true}, "block metadata_unreadable"},
    };
    check_rows(rows, COUNT_OF(rows));
    berth_error error;
    verdict_to_error(ask(rows[0].question), &error);
    assert_int_equal(error.code, berth_v1_ERROR_CODE_NO_ROUTE);
    assert_mentions(berth_text(error.message), "ROPE to the CPU (unsupported_layer); the cuda");
    assert_mentions(berth_text(error.message), "short (insufficient_ram)");
    verdict_to_error(ask(rows[3].question), &error);
    assert_int_equal(error.code, berth_v1_ERROR_CODE_BAD_MODEL);
    assert_mentions(berth_text(error.message), "lacks a key");
}

static void suggestions(void **state)
{
    const Keeper small = {berth_text("small"), {.bytes[FIRST_GPU_POOL] = 2 * GIB}};
    const Keeper large = {berth_text("large"), {.bytes[FIRST_GPU_POOL] = 8 * GIB}};
    const Row rows[] = {
        {{.cards = {{NVIDIA, 24 * GIB}}, .weights = 16 * GIB, .keepers = {small, large}},
         "block partial_gpu_split > unload device"},
        {{.cards = {{NVIDIA, 24 * GIB}}, .weights = 22 * GIB, .keepers = {small, large}},
         "block partial_gpu_split > unload device"},
        {{.cards = {{NVIDIA, 24 * GIB}}, .weights = 23 * GIB, .keepers = {small, large}},
         "block partial_gpu_split > device"},
        {{.cards = {{NVIDIA, 24 * GIB}},
          .weights = 12 * GIB,
          .experts = 10 * GIB,
          .settings = "'context':131072"},
         "block partial_gpu_split > context cache_type experts_in_ram device"},
        /* Too large for system memory at any context, but not for the GPU. */
        {{.cards = {{NVIDIA, 24 * GIB}},
          .ram = 2 * GIB,
          .weights = 20 * GIB,
          .settings = "'context':131072,'device':'DEVICE_POLICY_ANY'"},
         "block partial_gpu_split insufficient_ram > context"},
    };
    check_rows(rows, COUNT_OF(rows));
    static const char *const WORDS[] = {"'berth stop large'", "'berth stop'"};
    for (size_t i = 0; i < COUNT_OF(WORDS); i++) {
        berth_error error;
        verdict_to_error(ask(rows[i].question), &error);
        assert_mentions(berth_text(error.message), WORDS[i]);
    }
}

typedef struct {
    uint32_t context;
    uint32_t parallel;
    const char *more;
} Wish;

static const berth_v1_Verdict *ask_with(Question question, Wish wish)
{
    question.settings =
        FORMAT("%s'parallel':%u%s", wish.context ? FORMAT("'context':%u,", wish.context) : "",
               wish.parallel, wish.more);
    return ask(question);
}

/* Does what the suggestion says. */
static void follow(const berth_v1_Reason *suggestion, Question question, Wish wish)
{
    const char *code = berth_v1_Reason_code(suggestion).data;
    if (strcmp(code, "context") == 0) {
        wish.context = berth_v1_Reason_context(suggestion) + 256;
        assert_false(verdict_passes(ask_with(question, wish)));
        wish.context -= 256;
    } else if (strcmp(code, "cache_type") == 0) {
        wish.more =
            FORMAT(",'cacheType':'%.4s'", strchr(berth_v1_Reason_message(suggestion).data, 'q'));
    } else if (strcmp(code, "unload") == 0) {
        question.keepers[0] = (Keeper){0};
    } else {
        wish.more =
            strcmp(code, "device") == 0 ? ",'device':'DEVICE_POLICY_ANY'" : ",'expertsInRam':true";
    }
    const berth_v1_Verdict *verdict = ask_with(question, wish);
    if (!verdict_passes(verdict)) {
        fail_msg("%s: %s", berth_v1_Reason_message(suggestion).data, outline(verdict));
    }
}

static void every_suggestion_works(void **state)
{
    const Question machines[] = {
        {.cards = {{NVIDIA, 16 * GIB}}},
        {.cards = {{NVIDIA, 16 * GIB}}, .refused = {"FLASH_ATTN_EXT"}, .refused_for = "q8_0"},
        {.cards = {{NVIDIA, 20 * GIB}},
         .keepers = {{berth_text("kept"), {.bytes[FIRST_GPU_POOL] = 4 * GIB}}}},
        {.cards = {{NVIDIA, 5 * GIB}, {NVIDIA, 12 * GIB, 77 * MIB}}},
        {.cards = {{APPLE, 16 * GIB}}, .mac = true, .ram = 20 * GIB},
        {.ram = 16 * GIB},
    };
    const Wish wishes[] = {{0, 1, ""}, {0, 4, ""}, {20000, 1, ""}, {TRAINED, 1, ""}, {9000, 3, ""}};
    size_t followed = 0;
    for (size_t i = 0; i < COUNT_OF(machines) * COUNT_OF(wishes); i++) {
        Question question = machines[i / COUNT_OF(wishes)];
        Wish wish = wishes[i % COUNT_OF(wishes)];
        for (question.weights = 12 * GIB; question.weights < 16 * GIB;
             question.weights += 416 * MIB) {
            question.experts = question.weights / 2;
            size_t count = 0;
            const berth_v1_Reason *const *all =
                berth_v1_Verdict_suggestions(ask_with(question, wish), &count);
            for (size_t j = 0; j < count; j++, followed++) {
                follow(all[j], question, wish);
            }
        }
    }
    assert_true(followed > 400);
}

static void the_default_context(void **state)
{
    const struct {
        Question question;
        uint32_t context;
    } cases[] = {
        {{.cards = {{NVIDIA, 32 * GIB}}, .weights = 4 * GIB}, TRAINED},
        /* Headroom is an eighth of the card, but 2 to 4 GiB. */
        {{.cards = {{NVIDIA, 24 * GIB}}, .weights = 16 * GIB}, 4 * 8192},
        {{.cards = {{NVIDIA, 8 * GIB}}, .weights = 3 * GIB}, 2 * 8192},
        {{.cards = {{NVIDIA, 80 * GIB}}, .weights = 70 * GIB}, 5 * 8192},
        {{.cards = {{APPLE, 36 * GIB}}, .mac = true, .ram = 16 * GIB, .weights = 43 * GIB / 4},
         2 * 8192},
        /* The headroom gives way for a fair context, and then other models do. */
        {{.cards = {{NVIDIA, 24 * GIB}}, .weights = 21 * GIB}, 8192},
        {{.cards = {{NVIDIA, 24 * GIB, 0, 5 * GIB}}, .weights = 16 * GIB}, 8192},
        {{.cards = {{NVIDIA, 24 * GIB, 0, 7 * GIB}}, .weights = 16 * GIB}, 4 * 8192},
        {{.cards = {{NVIDIA, 24 * GIB}}, .weights = 45 * GIB / 2}, 4096},
        /* A request that needs more gets room to double, or all that there is. */
        {{.cards = {{NVIDIA, 24 * GIB}}, .weights = 16 * GIB, .least_context = 20480}, 40960},
        {{.cards = {{NVIDIA, 24 * GIB}}, .weights = 16 * GIB, .least_context = 40000}, 7 * 8192},
        {{.cards = {{NVIDIA, 32 * GIB}}, .settings = "'context':1000000"}, TRAINED},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(context_of(ask(cases[i].question)), cases[i].context);
        assert_uint_in_range(dry_runs, 1, 6);
    }
    assert_false(verdict_passes(ask((Question){
        .cards = {{NVIDIA, 24 * GIB}}, .weights = 16 * GIB, .least_context = (7 * 8192) + 1})));
}

static void an_engine_with_no_dry_run_gets_a_cautious_estimate(void **state)
{
    Question question = {.cards = {{NVIDIA, 24 * GIB}}, .weights = 8 * GIB, .no_dry_run = true};
    const berth_v1_MemoryPlan *plan = berth_v1_Verdict_plan(ask(question));
    assert_true(berth_v1_MemoryPlan_estimate(plan));
    assert_int_equal(berth_v1_MemoryPlan_total_bytes(plan), (10 * GIB) + (768 * MIB));
    question.weights = 20 * GIB;
    assert_string_equal(outline(ask(question)), "block partial_gpu_split > device");
    question.settings = "'device':'DEVICE_POLICY_ANY'";
    assert_string_equal(outline(ask(question)), "pass cpu degraded");
}

static void a_load_must_keep_its_plan(void **state)
{
    Question question = {.cards = {{NVIDIA, 24 * GIB}}, .weights = 8 * GIB};
    const berth_v1_MemoryPlan *plan = berth_v1_Verdict_plan(ask(question));
    const berth_v1_MemoryPlan *on_the_cpu =
        berth_v1_Verdict_plan(ask((Question){.weights = 8 * GIB}));
    question.weights -= question.weights / LAYERS;
    const berth_v1_MemoryPlan *a_layer_less = berth_v1_Verdict_plan(ask(question));
    question.no_dry_run = true;
    question.weights = 16 * GIB;
    const berth_v1_MemoryPlan *estimate = berth_v1_Verdict_plan(ask(question));
    berth_error error;
    assert_true(plan_was_kept(plan, plan, &error));
    assert_true(plan_was_kept(estimate, plan, &error));
    assert_false(plan_was_kept(estimate, on_the_cpu, &error));
    assert_false(plan_was_kept(plan, on_the_cpu, &error));
    assert_false(plan_was_kept(plan, a_layer_less, &error));
    assert_mentions(berth_text(error.message), "8.5 GiB of weights on CUDA0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pass_has_its_evidence),
        cmocka_unit_test(one_byte_decides),
        cmocka_unit_test(a_shortage_says_how_many_layers_would_fit),
        cmocka_unit_test(every_reason_is_given),
        cmocka_unit_test(suggestions),
        cmocka_unit_test(every_suggestion_works),
        cmocka_unit_test(the_default_context),
        cmocka_unit_test(an_engine_with_no_dry_run_gets_a_cautious_estimate),
        cmocka_unit_test(a_load_must_keep_its_plan),
    };
    return cmocka_run_group_tests(tests, rig_open, rig_close);
}

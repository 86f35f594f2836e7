/* Which device a model gets, on which machine, under which `device` setting. */
#include "gate_rig.h"

#define MAC_8 .cards = {{APPLE, 16 * GIB / 3}}, .ram = 6 * GIB, .mac = true
#define MAC_48 .cards = {{APPLE, 36 * GIB}}, .ram = 42 * GIB, .mac = true
#define RTX_5090 .cards = {{NVIDIA, 32 * GIB, GIB}}
#define RADEON .cards = {{AMD, 16 * GIB}}
#define TWO_GPUS .cards = {{NVIDIA, 12 * GIB}, {NVIDIA, 24 * GIB}}
#define DOWN .cards = {{DRIVER_DOWN}}
#define NO_GPU .ram = (16 * GIB)
#define ANY .settings = "'device':'DEVICE_POLICY_ANY'"

static void real_machines(void **state)
{
    const Row rows[] = {
        {{MAC_8, .weights = 2 * GIB}, "pass metal0"},
        {{MAC_8, .weights = 9 * GIB / 2}, "block partial_gpu_split > device"},
        {{MAC_8, .weights = 18 * GIB}, "block partial_gpu_split insufficient_ram"},
        {{MAC_48, .weights = 18 * GIB}, "pass metal0"},
        {{MAC_48, .weights = 38 * GIB}, "block partial_gpu_split > device"},
        {{RTX_5090, .weights = 18 * GIB}, "pass cuda0"},
        {{RTX_5090, .weights = 40 * GIB}, "block partial_gpu_split > device"},
        {{RADEON, .weights = 8 * GIB}, "pass vulkan0"},
        {{RADEON, .weights = 18 * GIB}, "block partial_gpu_split > device"},
        {{TWO_GPUS, .weights = 8 * GIB}, "pass cuda1"},
        {{TWO_GPUS, .weights = 30 * GIB}, "pass cuda1,cuda0"},
        {{TWO_GPUS, .weights = 40 * GIB}, "block partial_gpu_split > device"},
        {{DOWN, .weights = GIB}, "block no_gpu_backend > device"},
        {{NO_GPU, .weights = 8 * GIB}, "pass cpu degraded"},
        {{NO_GPU, .weights = 18 * GIB}, "block insufficient_ram"},
    };
    check_rows(rows, COUNT_OF(rows));
}

static void backends_go_in_order(void **state)
{
    const char *rocm = "'runtimes':['RUNTIME_HIP','RUNTIME_VULKAN']";
    const Row rows[] = {
        {{RTX_5090, .backends = "VULKAN"}, "pass vulkan0"},
        {{.cards = {{rocm, 16 * GIB}}}, "pass vulkan0"},
        {{.cards = {{rocm, 16 * GIB}}, .backends = "HIP"}, "pass hip0"},
        {{RADEON, .backends = "CUDA"}, "block wrong_backend_for_platform > device"},
        {{.cards = {{AMD, 16 * GIB}}, .mac = true, .backends = "VULKAN"},
         "block wrong_backend_for_platform > device"},
        {{MAC_48, .backends = "CUDA"}, "block wrong_backend_for_platform > device"},
        {{RTX_5090, .backends = ""}, "block no_gpu_backend > device"},
        {{RTX_5090, .blind = true}, "block no_gpu_backend > device"},
    };
    check_rows(rows, COUNT_OF(rows));
}

static void an_unusable_gpu_comes_with_its_fix(void **state)
{
    const Row rows[] = {
        {{DOWN}, "load the driver"},
        {{RTX_5090, .backends = ""}, "make build BACKEND=cuda"},
        {{MAC_8, .backends = "CUDA"}, "make build BACKEND=metal"},
        {{RTX_5090, .blind = true}, "check the driver"},
        {{RTX_5090, .settings = "'gpus':[4]"}, "'gpus' names a GPU that is not"},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        assert_mentions(berth_v1_Reason_message(reason_at(ask(rows[i].question), 0)),
                        rows[i].outline);
    }
}

static void lesser_gpus_never_cause_a_refusal(void **state)
{
    const Row rows[] = {
        {{.cards = {{INTEL, 8 * GIB}}, .weights = 2 * GIB}, "pass vulkan0"},
        {{.cards = {{INTEL, 8 * GIB}}, .weights = 20 * GIB}, "pass vulkan0 split degraded"},
        {{.cards = {{INTEL, 8 * GIB}}, .backends = ""}, "pass cpu degraded"},
        {{.cards = {{INTEL, 8 * GIB}}, .gpu_run_fails = true}, "pass cpu degraded"},
        {{.cards = {{INTEL, 8 * GIB}}, .ram = 8 * GIB, .weights = 20 * GIB},
         "block insufficient_ram"},
        {{.cards = {{INTEL, 32 * GIB}, {AMD, 8 * GIB}}, .weights = 2 * GIB}, "pass vulkan1"},
        {{.cards = {{INTEL, 8 * GIB}, {DRIVER_DOWN}}}, "block no_gpu_backend > device"},
        {{.cards = {{SOFTWARE, 32 * GIB}}}, "pass cpu degraded"},
        {{.cards = {{NVIDIA, (2 * GIB) - 1}}}, "pass cpu degraded"},
        {{.cards = {{NVIDIA, 2 * GIB}}}, "pass cuda0"},
    };
    check_rows(rows, COUNT_OF(rows));
}

static void the_device_setting(void **state)
{
    static const char *const POLICIES[] = {"AUTO", "GPU", "ANY"};
    static const char *const KINDS[] = {"generate", "vision", "diffuse", "embed", "spellcheck"};
    const char *unusable = "block no_gpu_backend > device";
    const char *too_large = "block partial_gpu_split > device";
    const char *too_many = "block partial_gpu_split > experts_in_ram device";
    const char *unsupported = "block unsupported_layer > device";
    const char *split = "pass vulkan0 split degraded";
    const char *experts = "pass vulkan0 experts degraded";
    const char *cpu = "pass cpu degraded";
    const struct {
        Question question;
        const char *generative[3];
        const char *other; /* Under auto and any. */
    } table[] = {
        {{RADEON}, {"pass vulkan0", "pass vulkan0", "pass vulkan0"}, "pass vulkan0"},
        {{RADEON, .weights = 20 * GIB}, {too_large, too_large, split}, split},
        {{RADEON, .weights = 20 * GIB, .experts = 18 * GIB},
         {too_many, too_many, experts},
         experts},
        {{.cards = {{AMD, 16 * GIB, 15 * GIB}}}, {too_large, too_large, cpu}, "pass cpu"},
        {{RADEON, .refused = {"ROPE"}},
         {unsupported, unsupported, "pass vulkan0 degraded"},
         "pass vulkan0 degraded"},
        {{DOWN}, {unusable, unusable, cpu}, "pass cpu"},
        {{NO_GPU}, {cpu, unusable, cpu}, "pass cpu"},
    };
    for (size_t i = 0; i < COUNT_OF(table); i++) {
        Row rows[5 * 3];
        for (size_t j = 0; j < COUNT_OF(rows); j++) {
            size_t kind = j / 3;
            size_t policy = j % 3;
            rows[j] = (Row){table[i].question,
                            kind < 3 || policy == 1 ? table[i].generative[policy] : table[i].other};
            rows[j].question.kind = KINDS[kind];
            rows[j].question.settings = FORMAT("'device':'DEVICE_POLICY_%s'", POLICIES[policy]);
        }
        check_rows(rows, COUNT_OF(rows));
    }
}

static void a_degraded_run_is_gated_on_both_memories(void **state)
{
    const Row rows[] = {
        {{RADEON, ANY, .ram = 8 * GIB, .weights = 20 * GIB, .experts = 18 * GIB},
         "pass vulkan0 split degraded"},
        /* Only with the least context is there room for the layers that stay behind. */
        {{RADEON, ANY, .ram = 6 * GIB, .weights = 20 * GIB}, "pass vulkan0 split degraded"},
        {{RADEON, ANY, .ram = 4 * GIB, .weights = 20 * GIB},
         "block partial_gpu_split insufficient_ram"},
        {{RADEON, ANY, .described = true, .weights = 20 * GIB}, "pass cuda0 split degraded"},
        {{DOWN, ANY, .ram = 4 * GIB, .weights = 20 * GIB}, "block no_gpu_backend insufficient_ram"},
    };
    check_rows(rows, COUNT_OF(rows));
}

static void several_gpus(void **state)
{
    const Row rows[] = {
        {{TWO_GPUS, .settings = "'gpus':[0]"}, "pass cuda0"},
        {{TWO_GPUS, .settings = "'gpus':[0,1]"}, "pass cuda1,cuda0"},
        /* A free GPU goes before an eviction, unless it is too small. */
        {{.cards = {{NVIDIA, 24 * GIB, 0, 20 * GIB}, {NVIDIA, 24 * GIB}}, .weights = 8 * GIB},
         "pass cuda1"},
        {{.cards = {{NVIDIA, 24 * GIB, 0, 20 * GIB}, {NVIDIA, 8 * GIB}}, .weights = 8 * GIB},
         "pass cuda0 evicts"},
        /* A full card is left out. */
        {{.cards = {{NVIDIA, 16 * GIB}, {NVIDIA, 8 * GIB, 8 * GIB}, {NVIDIA, 16 * GIB}},
          .weights = 24 * GIB},
         "pass cuda0,cuda2"},
        {{.cards = {{NVIDIA, 16 * GIB}, {NVIDIA, 8 * GIB}, {NVIDIA, 16 * GIB}},
          .weights = 34 * GIB},
         "pass cuda0,cuda2,cuda1"},
    };
    check_rows(rows, COUNT_OF(rows));
}

/* Each layer takes 1 GiB with its cache. Only one way to deal them out fits, to the byte. */
static void layers_are_dealt_out_in_any_way_that_fits(void **state)
{
    for (uint64_t first = 20; first < LAYERS; first++) {
        Question question = {
            .cards = {{NVIDIA, (first * GIB) + RUNTIME_BYTES},
                      {NVIDIA, ((LAYERS - first + 4) * GIB) + RUNTIME_BYTES + OUTPUT_BYTES}},
            .weights = 31 * GIB,
            .more_output = 4 * GIB,
            .settings = "'context':8192",
        };
        assert_string_equal(outline(ask(question)), "pass cuda0,cuda1");
        assert_uint_in_range(dry_runs, 1, 8);
        question.cards[first % 2].taken = 1;
        assert_false(verdict_passes(ask(question)));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(real_machines),
        cmocka_unit_test(backends_go_in_order),
        cmocka_unit_test(an_unusable_gpu_comes_with_its_fix),
        cmocka_unit_test(lesser_gpus_never_cause_a_refusal),
        cmocka_unit_test(the_device_setting),
        cmocka_unit_test(a_degraded_run_is_gated_on_both_memories),
        cmocka_unit_test(several_gpus),
        cmocka_unit_test(layers_are_dealt_out_in_any_way_that_fits),
    };
    return cmocka_run_group_tests(tests, rig_open, rig_close);
}

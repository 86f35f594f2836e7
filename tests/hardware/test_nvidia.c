#include "machine.h"

#include <stdlib.h>

#define FIRST "0000:0a:00.0"
#define SECOND "0000:0b:00.0"
#define NVML_FIRST "nvml pci=" FIRST " uuid=GPU-aa11 total=900 free=800 name=A\n"
#define NVML_SECOND "nvml pci=" SECOND " uuid=GPU-aa22 total=500 free=400 name=B\n"
#define VULKAN(address) "vulkan pci=" address " vendor=0x10de type=2 total=7 budget=7 name=V\n"

static void put_card(const char *address, const char *driver)
{
    put_pci(address, "0x030200\n", "0x10de\n", driver);
}

static void a_library_that_merely_loads_is_no_device(void **state)
{
    put_file("/dev", "nvidiactl", "");
    assert_summary("cpu");
    assert_true(is_loaded("libnvidia-ml.so.1"));
}

static void one_card_through_three_runtimes_has_live_memory(void **state)
{
    put_card(FIRST, "nvidia");
    put_script(NVML_FIRST VULKAN(FIRST) "opencl vendor=NVIDIA type=4 total=9 name=C\n");
    assert_summary("cpu cuda vulkan opencl | " FIRST " A [cuda vulkan opencl] 800/900");
    assert_int_equal(berth_v1_Gpu_vendor(gpu_at(0)), berth_v1_GPU_VENDOR_NVIDIA);

    put_script("nvml pci=" FIRST " total=900 free=20 name=A\n");
    assert_summary("cpu cuda vulkan opencl | " FIRST " A [cuda vulkan opencl] 20/900");
    assert_false(is_loaded("libvulkan.so.1") || is_loaded("libOpenCL.so.1"));
}

static void visible_devices_choose_and_order_the_cards(void **state)
{
#define A " | " FIRST " A [cuda vulkan] 800/900"
#define B " | " SECOND " B [cuda vulkan] 400/500"
    static const char *const CASES[][2] = {
        {"1,0", "cpu cuda vulkan" B A},
        {"1", "cpu cuda vulkan" B},
        {"0, 1,", "cpu cuda vulkan" A B},
        {"0,0", "cpu cuda vulkan" A},
        {"0,7,1", "cpu cuda vulkan" A},
        {"GPU-aa2,0", "cpu cuda vulkan" B A},
        {"GPU-aa", "cpu"},
        {"NoDevFiles", "cpu"},
        {"-1", "cpu"},
        {"", "cpu"},
    };
    put_card(FIRST, "nvidia");
    put_card(SECOND, "nvidia");
    put_script(NVML_FIRST NVML_SECOND VULKAN(FIRST) VULKAN(SECOND));
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        setenv("CUDA_VISIBLE_DEVICES", CASES[i][0], 1);
        assert_summary(CASES[i][1]);
    }
}

static void a_mig_slice_has_its_own_memory(void **state)
{
    put_script("nvml pci=" FIRST " memory_status=4 name=H100\n"
               "nvml-slice uuid=MIG-1 card=0 total=100 free=90 name=H100 MIG\n");
    assert_problem(0, "name a slice");
    setenv("CUDA_VISIBLE_DEVICES", "MIG-1", 1);
    assert_summary("cpu cuda | " FIRST " H100 MIG [cuda] 90/100");
}

static void a_card_with_no_memory_of_its_own_has_the_systems(void **state)
{
    put_script("nvml memory_status=3 name=GB10\n");
    assert_summary("cpu cuda | gpu0 GB10 [cuda] 8388608/16777216 integrated");
}

static void cards_given_to_others_are_left_out(void **state)
{
    put_card(FIRST, "nvidia");
    put_card(SECOND, "nvidia");
    put_card("0000:0c:00.0", "nvidia");
    put_card("0000:0d:00.0", "vfio-pci");
    put_script(NVML_FIRST "nvml pci=" SECOND " handle_status=4\n");
    assert_summary("cpu cuda | " FIRST " A [cuda] 800/900");
}

static void a_card_without_its_driver_is_a_problem_unless_hidden(void **state)
{
    put_card(FIRST, NULL);
    put_script("nvml-driver status=9\n");
    assert_summary("cpu | " FIRST " NVIDIA [] 0/0 problem");
    assert_problem(0, "no kernel driver");
    put_card(FIRST, "nouveau");
    assert_problem(0, "another kernel driver");
    setenv("CUDA_VISIBLE_DEVICES", "0", 1);
    assert_problem(0, "another kernel driver");
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    assert_summary("cpu");
}

static void a_version_mismatch_marks_each_card_once(void **state)
{
    put_card(FIRST, "nvidia");
    put_card(SECOND, "nvidia");
    put_script("nvml-driver status=18\n" NVML_FIRST NVML_SECOND);
    assert_summary("cpu | " FIRST " NVIDIA [] 0/0 problem | " SECOND " NVIDIA [] 0/0 problem");
    assert_problem(0, "different versions");
    assert_problem(1, "different versions");
}

static void a_card_that_fails_loses_every_runtime(void **state)
{
    put_card(FIRST, "nvidia");
    put_script(NVML_FIRST VULKAN(FIRST));
    assert_summary("cpu cuda vulkan | " FIRST " A [cuda vulkan] 800/900");
    put_script("nvml pci=" FIRST " handle_status=15\n");
    assert_summary("cpu | " FIRST " NVIDIA [] 0/0 problem");
    assert_problem(0, "nvidia-smi");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MACHINE_TEST(a_library_that_merely_loads_is_no_device),
        MACHINE_TEST(one_card_through_three_runtimes_has_live_memory),
        MACHINE_TEST(visible_devices_choose_and_order_the_cards),
        MACHINE_TEST(a_mig_slice_has_its_own_memory),
        MACHINE_TEST(a_card_with_no_memory_of_its_own_has_the_systems),
        MACHINE_TEST(cards_given_to_others_are_left_out),
        MACHINE_TEST(a_card_without_its_driver_is_a_problem_unless_hidden),
        MACHINE_TEST(a_version_mismatch_marks_each_card_once),
        MACHINE_TEST(a_card_that_fails_loses_every_runtime),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

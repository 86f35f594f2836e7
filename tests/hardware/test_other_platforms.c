#include "machine.h"

#include <stdlib.h>

#define CORE_ML_WITH_ENGINE \
    "coreml class=MLCPUComputeDevice\ncoreml class=MLNeuralEngineComputeDevice\n"

static void put_apple(berth_v1_Platform platform, const char *script)
{
    machine_runs(platform);
    put_link("/usr/lib", "libobjc.A.dylib", STAND_INS "/apple.so");
    put_link("/System/Library/Frameworks", "Metal.framework/Metal", STAND_INS "/apple.so");
    put_link("/System/Library/Frameworks", "CoreML.framework/CoreML", STAND_INS "/apple.so");
    put_script(script);
}

static void apple_silicon_has_its_working_set_as_far_as_the_system_spares_it(void **state)
{
    put_apple(berth_v1_PLATFORM_MACOS,
              CORE_ML_WITH_ENGINE "metal unified=1 working_set=12000000 name=Apple M3 Max\n");
    assert_summary("cpu metal coreml ane | gpu0 Apple M3 Max [metal] 8388608/12000000 integrated");
    assert_int_equal(berth_v1_Gpu_vendor(gpu_at(0)), berth_v1_GPU_VENDOR_APPLE);
    assert_int_equal(berth_v1_Gpu_apple_generation(gpu_at(0)), 3);

    put_script("metal unified=1 working_set=12000000 allocated=11000000 name=Apple M3 Max\n");
    assert_summary("cpu metal coreml ane | gpu0 Apple M3 Max [metal] 1000000/12000000 integrated");
}

static void an_intel_mac_has_two_gpus_and_no_neural_engine(void **state)
{
    put_apple(berth_v1_PLATFORM_MACOS, "coreml class=MLCPUComputeDevice\n"
                                       "metal working_set=9000000 name=AMD Radeon Pro 5500M\n"
                                       "metal unified=1 working_set=1500 name=Intel UHD\n");
    assert_summary("cpu metal coreml | gpu0 AMD Radeon Pro 5500M [metal] 9000000/9000000"
                   " | gpu1 Intel UHD [metal] 1500/1500 integrated");
    assert_int_equal(berth_v1_Gpu_apple_generation(gpu_at(0)), 0);
}

static void an_older_system_is_judged_by_its_chip(void **state)
{
    put_apple(berth_v1_PLATFORM_IOS, "old-system\nmetal working_set=900 name=Apple M1 GPU\n");
    assert_summary("cpu metal coreml ane | gpu0 Apple M1 GPU [metal] 900/900");
}

static void frameworks_with_no_devices_add_nothing(void **state)
{
    put_apple(berth_v1_PLATFORM_MACOS, "");
    assert_summary("cpu");
}

static void a_snapdragon_phone_has_one_gpu_and_two_neural_runtimes(void **state)
{
    machine_runs(berth_v1_PLATFORM_ANDROID);
    put_script("qnn\nnnapi type=2\nnnapi type=4\n"
               "vulkan vendor=0x5143 type=1 total=5000 name=Adreno 750\n"
               "opencl vendor=QUALCOMM type=4 unified=1 total=9 name=QUALCOMM Adreno\n");
    assert_summary(
        "cpu vulkan opencl qnn nnapi | gpu0 Adreno 750 [vulkan opencl] 6000/6000 integrated");
    setenv("BERTH_FORCE_RUNTIME", "cpu", 1);
    assert_summary("cpu");
}

static void a_phone_with_only_the_libraries_has_neither(void **state)
{
    machine_runs(berth_v1_PLATFORM_ANDROID);
    put_script("nnapi type=2\n");
    assert_summary("cpu");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MACHINE_TEST(apple_silicon_has_its_working_set_as_far_as_the_system_spares_it),
        MACHINE_TEST(an_intel_mac_has_two_gpus_and_no_neural_engine),
        MACHINE_TEST(an_older_system_is_judged_by_its_chip),
        MACHINE_TEST(frameworks_with_no_devices_add_nothing),
        MACHINE_TEST(a_snapdragon_phone_has_one_gpu_and_two_neural_runtimes),
        MACHINE_TEST(a_phone_with_only_the_libraries_has_neither),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* hardware_profile() reads the real machine, to which the stand-in adds a first GPU. */
#include "hardware/hardware.h"
#include "machine.h"

#include <uv.h>

/* Zero if there is no CUDA device. */
static uint64_t free_on_first_gpu(bool refresh)
{
    upb_Arena *arena = upb_Arena_New();
    const berth_v1_HardwareProfile *profile = hardware_profile(refresh, arena);
    uint64_t bytes = 0;
    if (hardware_has_runtime(profile, berth_v1_RUNTIME_CUDA)) {
        const berth_v1_Gpu *gpu = berth_v1_HardwareProfile_gpus(profile, NULL)[0];
        bytes = berth_v1_Memory_free_bytes(berth_v1_Gpu_memory(gpu));
    }
    upb_Arena_Free(arena);
    return bytes;
}

static void read_often(void *misses)
{
    for (int i = 0; i < 200; i++) {
        *(int *)misses += free_on_first_gpu(i % 10 == 9) != 800;
    }
}

static void threads_share_a_profile_that_changes_only_on_refresh(void **state)
{
    put_script("nvml pci=0000:fe:00.0 total=900 free=800 name=A\n");
    uv_thread_t threads[4];
    int misses[COUNT_OF(threads)] = {0};
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        assert_int_equal(uv_thread_create(&threads[i], read_often, &misses[i]), 0);
    }
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        uv_thread_join(&threads[i]);
        assert_int_equal(misses[i], 0);
    }

    put_script("nvml pci=0000:fe:00.0 total=900 free=100 name=A\n");
    assert_int_equal(free_on_first_gpu(false), 800);
    assert_int_equal(free_on_first_gpu(true), 100);
    assert_int_equal(free_on_first_gpu(false), 100);
    put_script("");
    assert_int_equal(free_on_first_gpu(true), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MACHINE_TEST(threads_share_a_profile_that_changes_only_on_refresh),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* GPUs on Linux other than NVIDIA's. */
#include "machine.h"

#define CARD "0000:0c:00.0"
#define DISPLAY "0x030000\n"
#define LAVAPIPE "vulkan vendor=0x10005 type=4 total=16777216 budget=1 name=llvmpipe\n"

static void displays_of_servers_and_virtual_machines_ask_no_driver(void **state)
{
    put_pci("0000:01:00.0", DISPLAY, "0x1a03\n", "ast");
    put_pci("0000:02:00.0", DISPLAY, "0x1234\n", "bochs-drm");
    put_file(put_pci("0000:03:00.0", DISPLAY, "0x1002\n", "radeon"), "device", "0x515e\n");
    put_pci("0000:04:00.0", "0x120000\n", "0x8086\n", "intel_vpu");
    put_pci("0000:05:00.1", "0x040300\n", "0x10de\n", "snd_hda_intel");
    put_script(LAVAPIPE);
    assert_summary("cpu");
}

static void software_is_listed_and_adds_no_runtime(void **state)
{
    put_file("/dev/dri", "renderD128", "");
    put_script(LAVAPIPE "opencl vendor=Mesa type=2 total=9 name=cpu\n");
    assert_summary("cpu | gpu0 llvmpipe [vulkan] 8388608/16777216 software");
    assert_false(is_loaded("libvulkan.so.1"));
}

static void an_amd_card_is_measured_by_its_kernel_driver(void **state)
{
    const char *card = put_pci(CARD, DISPLAY, "0x1002\n", "amdgpu");
    put_file(card, "mem_info_vram_total", "900\n");
    put_file(card, "mem_info_vram_used", "100\n");
    put_script("vulkan pci=" CARD " vendor=0x1002 type=2 total=7 budget=7 name=RADV\n"
               "vulkan pci=" CARD " vendor=0x1002 type=2 total=7 budget=7 name=AMDVLK\n"
               "hip pci=0000:0C:00.0 total=8 name=Radeon\n"
               "opencl pci=" CARD " vendor=AMD type=4 total=9 name=gfx1100\n"
               "opencl vendor=AMD type=4 total=9 name=clover\n");
    assert_summary("cpu vulkan opencl hip | " CARD " RADV [vulkan opencl hip] 800/900");
    put_file(card, "mem_info_vram_used", "850\n");
    assert_summary("cpu vulkan opencl hip | " CARD " RADV [vulkan opencl hip] 50/900");
    assert_false(is_loaded("libvulkan.so.1") || is_loaded("libamdhip64.so"));
}

static void an_apu_has_its_reserved_memory_and_what_the_system_spares(void **state)
{
    const char *card = put_pci(CARD, DISPLAY, "0x1002\n", "amdgpu");
    put_pci("0000:0c:00.2", "0x108000\n", "0x1022\n", "ccp");
    put_file(card, "mem_info_vram_total", "90000000\n");
    put_file(card, "mem_info_vram_used", "10000000\n");
    put_file(card, "mem_info_gtt_total", "10000000\n");
    put_script("hip pci=" CARD " total=8 name=8060S\n");
    assert_summary("cpu hip | " CARD " 8060S [hip] 88388608/100000000 integrated");
    put_file(card, "mem_info_gtt_used", "9000000\n");
    assert_summary("cpu hip | " CARD " 8060S [hip] 81000000/100000000 integrated");
}

static void integrated_graphics_follow_the_systems_memory(void **state)
{
    put_pci("0000:00:02.0", DISPLAY, "0x8086\n", NULL);
    assert_summary("cpu | 0000:00:02.0 Intel [] 0/0 integrated problem");
    put_pci("0000:00:02.0", DISPLAY, "0x8086\n", "i915");
    put_script("vulkan pci=0000:00:02.0 vendor=0x8086 type=1 total=9000000 budget=1 name=Xe\n");
    assert_summary("cpu vulkan | 0000:00:02.0 Xe [vulkan] 8388608/9001000 integrated");
    assert_false(is_loaded("libvulkan.so.1"));
}

static void each_missing_piece_is_named(void **state)
{
    const char *card = put_pci(CARD, "0x120000\n", "0x1002\n", NULL);
    assert_problem(0, "no kernel driver");
    put_pci(CARD, "0x120000\n", "0x1002\n", "amdgpu");
    put_file(card, "drm/renderD129/dev", "226:129\n");
    assert_problem(0, "'render' group");
    put_file("/dev/dri", "renderD129", "");
    assert_problem(0, "Vulkan drivers");
}

static void twins_with_no_address_stay_two(void **state)
{
    put_file("/dev", "dxg", "");
    put_script("vulkan vendor=0x1002 type=2 total=700 name=X\n"
               "vulkan vendor=0x1002 type=2 total=700 name=X\n"
               "opencl vendor=AMD type=4 total=9 name=C\n"
               "opencl vendor=AMD type=4 total=9 name=C\n");
    assert_summary("cpu vulkan opencl | gpu0 X [vulkan opencl] 700/700 estimate"
                   " | gpu1 X [vulkan opencl] 700/700 estimate");
}

static void a_driver_that_crashes_costs_only_its_runtime(void **state)
{
    put_pci(CARD, DISPLAY, "0x8086\n", "xe");
    put_script("vulkan-crash\nopencl pci=" CARD " vendor=Intel(R) type=4 total=600 name=Arc\n");
    assert_summary("cpu opencl | " CARD " Arc [opencl] 600/600 estimate");
}

static void any_other_card_is_measured_by_its_budget(void **state)
{
#define ARC "vulkan pci=" CARD " vendor=0x8086 type=2 total=900 "
    put_pci(CARD, DISPLAY, "0x8086\n", "xe");
    put_script(ARC "budget=800 usage=50 name=Arc\n");
    assert_summary("cpu vulkan | " CARD " Arc [vulkan] 750/900");
    put_script(ARC "budget=40 usage=50 name=Arc\n");
    assert_summary("cpu vulkan | " CARD " Arc [vulkan] 0/900");
    assert_true(is_loaded("libvulkan.so.1"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MACHINE_TEST(displays_of_servers_and_virtual_machines_ask_no_driver),
        MACHINE_TEST(software_is_listed_and_adds_no_runtime),
        MACHINE_TEST(an_amd_card_is_measured_by_its_kernel_driver),
        MACHINE_TEST(an_apu_has_its_reserved_memory_and_what_the_system_spares),
        MACHINE_TEST(integrated_graphics_follow_the_systems_memory),
        MACHINE_TEST(each_missing_piece_is_named),
        MACHINE_TEST(twins_with_no_address_stay_two),
        MACHINE_TEST(a_driver_that_crashes_costs_only_its_runtime),
        /* Last, since it loads Vulkan into this process for good. */
        MACHINE_TEST(any_other_card_is_measured_by_its_budget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

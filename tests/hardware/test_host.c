#include "machine.h"

static const char CPUS[] = "/sys/devices/system/cpu";

static void assert_cpus(uint32_t threads, uint32_t cores)
{
    const berth_v1_Cpu *cpu = berth_v1_HardwareProfile_cpu(survey());
    assert_int_equal(berth_v1_Cpu_threads(cpu), threads);
    assert_int_equal(berth_v1_Cpu_cores(cpu), cores);
}

static void assert_memory(uint64_t available, uint64_t total)
{
    const berth_v1_Memory *memory = berth_v1_HardwareProfile_memory(survey());
    assert_int_equal(berth_v1_Memory_free_bytes(memory), available);
    assert_int_equal(berth_v1_Memory_total_bytes(memory), total);
}

static void assert_identity(const char *vendor, const char *first, const char *second)
{
    const berth_v1_Cpu *cpu = berth_v1_HardwareProfile_cpu(survey());
    assert_true(berth_text_is(berth_v1_Cpu_vendor(cpu), vendor));
    size_t count = 0;
    const upb_StringView *features = berth_v1_Cpu_features(cpu, &count);
    assert_int_equal(count, 2);
    assert_true(berth_text_is(features[0], first) && berth_text_is(features[1], second));
}

/* Four cores of two threads each, numbered as Linux does on x86. */
static void put_processors(const char *status)
{
    put_file("/proc/self", "status", status);
    put_file(CPUS, "online", "0-7\n");
    for (int cpu = 0; cpu < 8; cpu++) {
        char name[64];
        char siblings[32];
        SET_TEXT(name, "cpu%d/topology/thread_siblings_list", cpu);
        SET_TEXT(siblings, "%d,%d\n", cpu % 4, (cpu % 4) + 4);
        put_file(CPUS, name, siblings);
    }
}

static void join_v2_group(const char *line)
{
    put_file("/proc/self", "cgroup", line);
    put_file("/proc/self", "mountinfo", "30 24 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n");
}

static void x86_features_match_whole_words(void **state)
{
    put_file("/proc", "cpuinfo",
             "vendor_id\t: GenuineIntel\nmodel\t\t: 85\nmodel name\t: Xeon 8375C\n"
             "vmx flags\t: avx\nflags\t\t: fpu avx2 fma4 avx512vbmi\n");
    assert_identity("Intel", "avx2", "avx512_vbmi");
    const berth_v1_Cpu *cpu = berth_v1_HardwareProfile_cpu(survey());
    assert_true(berth_text_is(berth_v1_Cpu_name(cpu), "Xeon 8375C"));
}

static void arm_features_get_their_usual_names(void **state)
{
    put_file("/proc", "cpuinfo", "Features\t: fp asimd asimddp svebf16\nCPU implementer\t: 0x51\n");
    assert_identity("Qualcomm", "neon", "dotprod");
}

static void affinity_limits_threads_and_cores(void **state)
{
    put_processors("Cpus_allowed:\tffff\nCpus_allowed_list:\t0-99999\n");
    assert_cpus(8, 4);
    put_processors("Cpus_allowed_list:\t0-1,4,6\n");
    assert_cpus(4, 3);
}

static void the_tightest_quota_above_counts_rounded_up(void **state)
{
    put_processors("Cpus_allowed_list:\t0-7\n");
    join_v2_group("0::/pod/app\n");
    put_file("/cg/pod/app", "cpu.max", "max 100000\n");
    assert_cpus(8, 4);
    put_file("/cg/pod/app", "cpu.max", "600000 100000\n");
    assert_cpus(6, 4);
    put_file("/cg/pod", "cpu.max", "250000 100000\n");
    assert_cpus(3, 3);
    put_file("/cg", "cpu.max", "1000 100000\n");
    assert_cpus(1, 1);
}

static void a_v1_container_mounts_only_its_own_group(void **state)
{
    put_processors("Cpus_allowed_list:\t0-7\n");
    put_file("/proc/self", "cgroup",
             "0::/\n5:cpuset:/other\n4:cpu,cpuacct:/docker/a/job\n3:memory:/docker/a\n");
    put_file("/proc/self", "mountinfo",
             "1 0 0:1 /docker/a /cg/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
             "2 0 0:2 /docker/a /cg/cpuset ro - cgroup cgroup rw,cpuset\n"
             "3 0 0:3 /docker/a /cg/memory ro - cgroup cgroup rw,memory\n"
             "4 0 0:4 / /cg/unified ro - cgroup2 cgroup2 rw\n");
    put_file("/cg/cpu,cpuacct/job", "cpu.cfs_period_us", "100000\n");
    put_file("/cg/cpu,cpuacct/job", "cpu.cfs_quota_us", "-1\n");
    put_file("/cg/memory", "memory.limit_in_bytes", "9223372036854771712\n");
    assert_cpus(8, 4);
    assert_memory(8 << 20, 16 << 20);

    put_file("/cg/cpu,cpuacct/job", "cpu.cfs_quota_us", "200000\n");
    put_file("/cg/memory", "memory.limit_in_bytes", "5000\n");
    put_file("/cg/memory", "memory.usage_in_bytes", "3000\n");
    assert_cpus(2, 2);
    assert_memory(2000, 5000);

    put_file("/cg/memory", "memory.stat",
             "inactive_file 1\nhierarchical_memory_limit 4000\n"
             "total_inactive_file 500\ntotal_active_file 200\n");
    assert_memory(1700, 4000);
}

static void page_cache_is_free_but_tmpfs_is_not(void **state)
{
    join_v2_group("0::/\n");
    put_file("/cg", "memory.max", "10000\n");
    put_file("/cg", "memory.current", "9900\n");
    put_file("/cg", "memory.stat", "file 8000\nshmem 1000\ninactive_file 4000\nactive_file 3000\n");
    assert_memory(7100, 10000);
}

static void neighbours_use_up_a_shared_limit(void **state)
{
    join_v2_group("0::/pod/app\n");
    put_file("/cg/pod/app", "memory.max", "max\n");
    put_file("/cg/pod/app", "memory.high", "4000\n");
    put_file("/cg/pod/app", "memory.current", "1000\n");
    assert_memory(3000, 4000);
    put_file("/cg/pod", "memory.max", "8000\n");
    put_file("/cg/pod", "memory.current", "7500\n");
    assert_memory(500, 4000);
    put_file("/cg/pod/app", "memory.current", "4100\n");
    assert_memory(0, 4000);
}

static void without_proc_the_system_is_asked(void **state)
{
    put_file("/proc", "meminfo", "");
    put_file("/proc/self", "cgroup", "junk\n:\n");
    const berth_v1_HardwareProfile *profile = survey();
    assert_true(berth_v1_Cpu_cores(berth_v1_HardwareProfile_cpu(profile)) >= 1);
    assert_true(berth_v1_Memory_total_bytes(berth_v1_HardwareProfile_memory(profile)) > 64 << 20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MACHINE_TEST(x86_features_match_whole_words),
        MACHINE_TEST(arm_features_get_their_usual_names),
        MACHINE_TEST(affinity_limits_threads_and_cores),
        MACHINE_TEST(the_tightest_quota_above_counts_rounded_up),
        MACHINE_TEST(a_v1_container_mounts_only_its_own_group),
        MACHINE_TEST(page_cache_is_free_but_tmpfs_is_not),
        MACHINE_TEST(neighbours_use_up_a_shared_limit),
        MACHINE_TEST(without_proc_the_system_is_asked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

import json
import os
import platform
import re
from pathlib import Path

import pytest

DEV = Path(__file__).parents[2] / ".deps" / "dev"
GIB = 1 << 30
RTX = f"nvml pci=0000:fe:00.0 total={32 * GIB} free={30 * GIB} name=NVIDIA GeForce RTX 5090\n"


@pytest.fixture
def devices(berth, tmp_path):
    """The stand-in libraries' script. They take the place of any real drivers."""
    script = tmp_path / "devices"
    script.touch()
    berth.env.pop("CUDA_VISIBLE_DEVICES", None)
    berth.env["LD_LIBRARY_PATH"] = str(berth.build / "tests" / "stand_ins")
    berth.env["STAND_IN_DEVICES"] = str(script)
    return script


def profile(berth, **env):
    return json.loads(berth("hardware", "--json", env=env).stdout)


def test_describes_this_machine(berth, devices):
    found = profile(berth)
    assert found["platform"] == "PLATFORM_LINUX"
    assert found["runtimes"] == ["RUNTIME_CPU"]
    assert found["cpu"]["architecture"] == platform.machine()
    assert 1 <= found["cpu"]["cores"] <= found["cpu"]["threads"] <= len(os.sched_getaffinity(0))
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert 0 < int(found["memory"]["freeBytes"]) < int(found["memory"]["totalBytes"]) <= installed


def test_counts_only_the_processors_it_may_use(berth):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert "1 core, 1 thread\n" in berth("hardware").stdout
    finally:
        os.sched_setaffinity(0, allowed)


def test_lists_gpus_from_zero(berth, devices):
    devices.write_text(RTX + f"nvml pci=0000:ff:00.0 total={GIB} free={GIB} name=\x1b[2JSmall\n")
    out = berth("hardware").stdout
    first = r"0 +NVIDIA GeForce RTX 5090 +30\.0 GiB +32\.0 GiB +cuda +0000:fe:00\.0 +575\.57\.08"
    assert re.search(rf"^{first}\n1 +\?\[2JSmall ", out, re.MULTILINE), out
    assert "Runtimes  cpu, cuda\n" in out


def test_a_name_that_is_not_utf8_still_gives_json(berth, devices):
    devices.write_bytes(b"nvml pci=0000:fe:00.0 total=2 free=1 name=bad\xff\n")
    assert profile(berth)["gpus"][0]["name"] == "bad\ufffd"


def test_an_unusable_gpu_comes_with_its_fix(berth, devices):
    devices.write_text("nvml-driver status=18\n")
    assert re.search(r"GPU 0 cannot be used: .*versions.*reboot", berth("hardware").stdout)


def test_a_crashing_driver_is_a_warning(berth, devices):
    devices.write_text(RTX + "vulkan-crash\n")
    result = berth("hardware")
    assert "RTX 5090" in result.stdout
    assert "the Vulkan driver crashed" in result.stderr


def test_forcing_the_cpu_hides_accelerators(berth, devices):
    devices.write_text(RTX)
    found = profile(berth, BERTH_FORCE_RUNTIME="cpu")
    assert (found["forcedCpu"], found["gpus"], found["runtimes"]) == (True, [], ["RUNTIME_CPU"])
    assert "hidden by" in berth("hardware", env={"BERTH_FORCE_RUNTIME": "cpu"}).stdout


def test_forcing_anything_else_is_one_warning(berth, devices):
    devices.write_text(RTX)
    result = berth("hardware", env={"BERTH_FORCE_RUNTIME": "cuda"})
    assert "RTX 5090" in result.stdout
    assert result.stderr.count("BERTH_FORCE_RUNTIME=cuda is ignored") == 1


def test_mesas_software_renderer_is_no_accelerator(berth, tmp_path):
    (tmp_path / "libvulkan.so.1").symlink_to(DEV / "lib" / "libvulkan.so.1")
    (driver,) = (DEV / "share" / "vulkan" / "icd.d").glob("lvp_icd*.json")
    found = profile(berth, LD_LIBRARY_PATH=str(tmp_path), VK_DRIVER_FILES=str(driver))
    (renderer,) = (gpu for gpu in found["gpus"] if gpu["software"])
    assert renderer["name"].startswith("llvmpipe")
    assert renderer["driverVersion"].startswith("Mesa")
    assert int(renderer["memory"]["totalBytes"]) > 0
    assert "RUNTIME_VULKAN" not in found["runtimes"]

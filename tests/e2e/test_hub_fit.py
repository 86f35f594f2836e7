"""The gate on models that are still on the hub: `berth fit`, `berth pull` and the HTTP route."""

import contextlib
import os
import signal
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import shaped_gguf as gguf
from harness import wait_until
from hollow_gguf import Hollow, hollow, shaped, whole
from small_gguf import write_model
from stand_in_gpu import Cards, fit, free_on_card, planned
from test_convert import INSTALL_TIMEOUT
from test_hardware import RTX, devices  # noqa: F401
from tiny_repository import tiny_repository

pytest_plugins = ["fake_hub"]

MIB = 1 << 20
GIB = 1 << 30
FILE = "m-Q4_K_M.gguf"
LARGE = replace(gguf.MODELS["qwen3-8b"], vocab=32_000)  # Its header takes several ranges.
TINY = gguf.Model("llama", 1, 256, 256, 2, 2, 128, 300, 2048, 1e4)
DEEP = replace(TINY, layers=32, context=1 << 26)  # Its cache can fill any memory.


@pytest.fixture(autouse=True)
def temporary(berth, hub, devices, tmp_path):  # noqa: F811
    """Every test has o/m and o/tiny on the hub and no GPU, and must leave TMPDIR empty."""
    hub.publish("o/m", {FILE: shaped(LARGE)})
    hub.publish("o/tiny", {FILE: whole(shaped(TINY))})
    folder = tmp_path / "a 'temporary' folder"
    folder.mkdir()
    berth.env["TMPDIR"] = str(folder)
    yield folder
    wait_until(lambda: not list(folder.iterdir()), seconds=5)


@pytest.fixture
def stall(hub):
    """The next request for a header sets the first event, and waits for the second."""
    asked, release = threading.Event(), threading.Event()

    def wait(request, content):
        asked.set()
        release.wait()
        with contextlib.suppress(OSError):
            request.answer_content(content)

    hub.header_faults = [wait]
    yield asked, release
    release.set()


def codes(verdict):
    return [reason["code"] for reason in verdict["reasons"]]


def ignore_range(request, content):
    with contextlib.suppress(OSError):
        request.answer(200, content[0 : min(MIB, len(content))], length=len(content))


@pytest.mark.parametrize(("vram", "status"), [("24GiB", 0), ("4GiB", 1)])
def test_the_headers_give_the_verdict_that_the_files_would(berth, hub, vram, status):
    table = gguf.tensors(LARGE, "Q4_K_M")
    split = {"split.count": 2, "split.tensors.count": len(table)}
    first = gguf.metadata("m", LARGE, "Q4_K_M") | split | {"split.no": 0}
    eye = [gguf.Tensor("v.patch_embd.weight", (8192, 8192), gguf.F16)]
    files = {
        "m-Q4_K_M-00001-of-00002.gguf": hollow(first, table[:100]),
        "m-Q4_K_M-00002-of-00002.gguf": hollow(split | {"split.no": 1}, table[100:]),
        "mmproj-F16.gguf": hollow({"general.architecture": "clip"}, eye),
    }
    for name, content in files.items():
        (berth.models / name).write_bytes(content.start)
        os.truncate(berth.models / name, len(content))
    hub.publish("o/m", files)
    flags = ["--vram", vram, "--context", 4096, "--cache-type", "q8_0"]

    remote = berth("fit", "o/m:q4_k_m", *flags, "--json", status=status)
    local = berth("fit", "m-Q4_K_M", "--models", berth.models, *flags, "--json", status=status)

    assert remote.stdout == local.stdout.replace("m-Q4_K_M", "o/m:q4_k_m")
    assert '"weightsBytes"' in remote.stdout
    assert "error" not in remote.stderr
    assert (hub.downloads(), hub.header_bytes()) == ([], MIB)


def test_takes_the_models_block_of_the_configuration(berth):
    berth.configure("models:\n  o/tiny: {context: 512}\n")
    assert berth.json("fit", "o/tiny:Q4_K_M")["evidence"]["context"] == 512
    assert berth.json("fit", "o/tiny", "--context", 768)["evidence"]["context"] == 768


def test_asks_the_hub_only_for_a_repository_that_is_not_here(berth, hub):
    berth("pull", "o/tiny")
    hub.seen.clear()
    assert "PASS" in berth("fit", "o/tiny").stdout
    assert "no model is named 'other'" in berth("fit", "other", status=1).stderr
    assert not hub.seen


def start(tensors=0, pairs=1, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, pairs) + gguf.pack_string("key")


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (b"<html>", "is not a GGUF file"),
        (start(version=3 << 24), "version 2 or 3"),
        (start(tensors=1 << 63), "past the end of the file"),
        (start(pairs=1 << 23), "over 64 MiB"),
        (start() + struct.pack("<I", 13), "no known type"),
        (start() + struct.pack("<IIQ", 9, 9, 1), "no known type"),
        (start() + struct.pack("<IQ", 8, 100 * MIB), "over 64 MiB"),
        (start() + struct.pack("<IIQ", 9, 8, 1 << 24), "over 64 MiB"),
        (start() + struct.pack("<IIQ", 9, 10, 1 << 61), "past the end of the file"),
    ],
)
def test_a_bad_header_is_refused_at_once(berth, hub, header, message):
    hub.publish("o/m", {FILE: Hollow(header, GIB)})
    assert message in berth("fit", "o/m", status=1).stderr
    assert hub.header_bytes() < MIB


def test_says_why_the_hub_gives_no_header(berth, hub):
    assert "no repository o/other" in berth("fit", "o/other", status=1).stderr
    hub.header_faults = [ignore_range]
    assert "ignores range requests" in berth("fit", "o/m", status=1).stderr
    hub.header_faults = [lambda request, content: request.answer_content(content[0:1000])]
    assert "shorter than listed" in berth("fit", "o/m", status=1).stderr
    hub.gated["o/m"] = "secret"
    assert "is gated" in berth("fit", "o/m", status=1).stderr
    assert not hub.downloads()


def test_a_header_resumes_after_a_lost_connection(berth, hub):
    hub.header_faults = [lambda request, content: request.answer_content(content, only=1000)]
    berth("fit", "o/m", "--vram", "24GiB")
    assert hub.seen[-1].range == f"bytes={MIB // 2}-{MIB - 1}"
    assert f"bytes=1000-{MIB // 4 - 1}" in [seen.range for seen in hub.seen]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_kill_leaves_no_folder(berth, temporary, stall, ending):
    command = [berth.program, "fit", "o/m"]
    with subprocess.Popen(command, env=berth.env, start_new_session=True) as process:
        assert stall[0].wait(30)
        assert list(temporary.iterdir())
        os.killpg(process.pid, ending)
    wait_until(lambda: not list(temporary.iterdir()))


@pytest.mark.parametrize("quant", ["", ":q4_0"])
def test_safetensors_get_the_verdict_of_their_conversion(berth, hub, quant):
    if quant and not (berth.build / "lib/berth/llamacpp/llama-quantize").exists():
        pytest.skip("this build has no llama-quantize")
    hub.publish("o/m", tiny_repository())
    ask = ["fit", f"o/m{quant}", "--vram", "8GiB"]
    before = berth.json(*ask, timeout=INSTALL_TIMEOUT)
    assert not hub.downloads()
    berth("pull", f"o/m{quant}")
    assert before == berth.json(*ask)


def test_a_pull_that_cannot_run_needs_force(berth, hub, devices):  # noqa: F811
    devices.write_text(RTX)  # The engine does not see it.
    refusal = berth("pull", "o/tiny", "--as", "mine", status=1).stderr
    for words in ["mine cannot run here", "RTX 5090", "What would help", "--force"]:
        assert words in refusal
    assert (hub.downloads(), list(berth.home.glob("models/[!.]*"))) == ([], [])

    assert "cannot run here" in berth("pull", "o/tiny", "--force").stderr
    hub.seen.clear()
    assert "up to date" in berth("pull", "o/tiny").stdout
    assert not hub.header_bytes()

    berth.configure("models:\n  mine: {device: any}\n")
    assert "warning" not in berth("pull", "o/tiny", "--as", "mine").stderr


def test_a_pull_goes_on_where_the_check_fails(berth, hub):
    hub.header_faults = [lambda request, _: request.answer(503)] * 2
    assert "cannot tell whether" in berth("pull", "o/tiny").stderr
    assert len(hub.header_faults) == 1
    berth.configure("no_such_setting: 1\n")
    hub.header_faults.clear()
    assert "cannot tell whether" in berth("pull", "o/tiny", "--as", "other").stderr


def need_nearly_all_memory(berth, more=0):
    """Sets o/deep's context so that it fits this machine only when it is empty."""
    memory = {key: int(size) for key, size in berth.json("hardware")["memory"].items()}
    tokens = 1 << 14
    berth.configure("")
    small, large = (
        int(berth.json("fit", "o/deep", "--context", n, "--parallel", 1)["plan"]["totalBytes"])
        for n in (tokens, 2 * tokens)
    )
    wanted = memory["totalBytes"] - 64 * MIB + more
    context = tokens + (wanted - small) * tokens // (large - small)
    berth.configure(f"models:\n  o/deep: {{context: {context}, parallel: 1}}\n")
    return memory


def test_a_pull_is_judged_against_empty_devices(berth, hub):
    hub.publish("o/deep", {FILE: whole(shaped(DEEP))})
    memory = need_nearly_all_memory(berth)
    assert codes(berth.json("fit", "o/deep", status=1)) == ["insufficient_ram"]
    assert "warning" not in berth("pull", "o/deep").stderr
    berth("rm", "o/deep")
    need_nearly_all_memory(berth, more=memory["totalBytes"])
    assert "insufficient_ram" in berth("pull", "o/deep", status=1).stderr


def test_what_the_daemons_models_hold_counts_as_free(berth, hub):
    cards = Cards(berth, 8 * GIB)
    write_model(berth.models / "lodger.gguf", large=True)
    daemon = berth.serve("--context", 512, "--threads", 1)
    lodger = planned(fit(daemon, "lodger"))
    cards.leave(lodger)
    assert daemon.chat("lodger", max_tokens=1).status_code == 200
    verdict = berth.json("fit", "o/tiny")
    assert verdict["evidence"]["device"] == "cuda0"
    assert planned(verdict) > free_on_card(daemon)


@pytest.mark.sanitized
def test_http_asks_the_hub_only_when_told_to(berth, hub):
    http = berth.serve().http
    question = {"model": "o/m", "vram_bytes": 24 * GIB, "runtime": "cuda", "context": 4096}
    assert http.get("/berth/v1/fit", params=question).status_code == 404
    assert not hub.seen
    verdict = http.get("/berth/v1/fit", params=question | {"hub": "true"}).json()
    assert verdict == berth.json("fit", "o/m", "--vram", "24GiB", "--context", 4096)

    hub.publish("o/raw", tiny_repository())
    for model, status in [("o/other", 404), ("../m", 400), ("o/raw", 400)]:
        assert http.post("/berth/v1/fit", json={"model": model, "hub": True}).status_code == status


@pytest.mark.sanitized
def test_http_takes_no_files(berth):
    path = berth.home / "private.gguf"
    path.write_bytes(whole(shaped(TINY)))
    question = {"files": {"format": "gguf", "artifact": {"singleFile": {"path": str(path)}}}}
    http = berth.serve().http
    for route, body in [("fit", question), ("query", {"fit": question})]:
        assert "not taken over HTTP" in http.post(f"/berth/v1/{route}", json=body).text


@pytest.mark.sanitized
def test_a_slow_hub_holds_up_nothing_else(berth, stall):
    asked, release = stall
    daemon = berth.serve()
    url = "/berth/v1/fit?model=o/tiny&hub=true"
    with ThreadPoolExecutor() as pool:
        pool.submit(daemon.http.get, url)
        assert asked.wait(30)
        assert daemon.http.get("/health").status_code == 200
        assert daemon.http.get(url).status_code == 429
        threading.Timer(0.5, release.set).start()
        daemon.stop()

import hashlib
import json
import os
import pty
import random
import resource
import subprocess
import threading
import time
from pathlib import Path

import pytest

pytest_plugins = ["fake_hub"]

WEIGHTS = random.Random(0).randbytes(300_000)
FILE = "m-Q4_K_M.gguf"


@pytest.fixture(autouse=True)
def _publish(hub):
    hub.publish("o/m", {FILE: WEIGHTS})


def pull(berth, *args, **options):
    return json.loads(berth("pull", *args, "--json", **options).stdout)


def refusal(berth, *args, **options):
    return berth(*args, status=1, **options).stderr


def files(model):
    artifact = model["artifact"]
    listed = artifact["multiFile"]["files"] if "multiFile" in artifact else [artifact["singleFile"]]
    return [Path(file["path"]) for file in listed]


def content(model):
    return b"".join(path.read_bytes() for path in files(model))


def start_pull(berth, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([berth.program, "pull", "o/m"], env=berth.env, **options)


def status(code, headers=None):
    return lambda request, *_: request.answer(code, headers=headers)


def cut_after(size):
    return lambda request, content: request.answer_content(content, only=size)


def garble(request, content):
    request.answer_content(content[::-1])


@pytest.fixture
def stalled_pull(berth, hub):
    """Starts a pull, and returns once it has stored 100,000 bytes and waits for more."""
    release = threading.Event()
    started = []

    def start():
        hub.file_faults = [lambda *call: (cut_after(100_000)(*call), release.wait())]
        started.append(start_pull(berth))
        deadline = time.monotonic() + 20
        while [p.stat().st_size for p in berth.home.rglob("*.partial")] != [100_000]:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return started[0], release

    yield start
    release.set()
    for process in started:
        process.kill()
        process.communicate()


def test_stores_every_shard_and_the_projector(berth, hub):
    shards = {f"Q4_K_M/é #1-Q4_K_M-0000{i}-of-00003.gguf": b"%d" % i for i in (3, 1, 2)}
    others = {"mmproj-F32.gguf": b"-", "small-mmproj-F16.gguf": b"eye", "m-Q8_0.gguf": b"-"}
    revision = hub.publish("o/m", others | shards)
    model = pull(berth, "o/m")
    assert (model["name"], content(model)) == ("o/m", b"123eye")
    assert model["source"]["hub"]["revision"] == revision
    assert model["artifact"]["multiFile"]["files"][3]["role"] == "FILE_ROLE_PROJECTOR"
    hashes = "".join(hashlib.sha256(path.read_bytes()).hexdigest() + "\n" for path in files(model))
    assert model["digest"] == "sha256:" + hashlib.sha256(hashes.encode()).hexdigest()
    assert not list(berth.home.glob("models/.work/*"))


@pytest.mark.parametrize(
    ("quant", "chosen"),
    [("", "Q5_K_M"), (":q8_0", "Q8_0"), (":UD-IQ2_M", "UD-IQ2_M"), (":m-draft-Q8_0", "draft-Q8_0")],
)
def test_picks_the_quantization(berth, hub, quant, chosen):
    names = ["F16", "draft-Q8_0", "Q8_0", "Q5_K_M", "UD-IQ2_M"]
    hub.publish("o/m", {f"m-{name}.gguf": name.encode() for name in names})
    model = pull(berth, f"o/m{quant}")
    assert (model["name"], content(model)) == (f"o/m{quant}", chosen.encode())


@pytest.mark.parametrize(
    ("source", "names", "message"),
    [
        ("o/m:Q3", [FILE, "m-F16.gguf", "imatrix.gguf"], "has no Q3; it has Q4_K_M, F16\n"),
        ("o/m", ["m-00001-of-00002.gguf"], "lacks the shard m-00002-of-00002.gguf"),
        ("o/m", ["pytorch_model.bin", "config.json"], "pickles"),
        ("o/m", ["../../out.gguf", "/out.gguf", "a\x1b.gguf"], "neither GGUF"),
        ("o/m:Q3", ["model.safetensors", "config.json"], "Q8_0, Q6_K"),
        ("o/other", [], "no repository o/other"),
        ("../m", [], "not OWNER/REPO"),
    ],
)
def test_says_why_there_is_nothing_to_pull(berth, hub, source, names, message):
    hub.publish("o/m", dict.fromkeys(names, b"x"))
    assert message in refusal(berth, "pull", source)
    assert not list(berth.home.glob("models/[!.]*"))


def test_a_name_stays_inside_the_store_and_with_its_repository(berth, hub):
    model = pull(berth, "o/m", "--as", "../../up")
    assert files(model)[0].resolve().is_relative_to(berth.home / "models")
    hub.publish("o/other", {FILE: b"x"})
    assert "already names a model from o/m" in refusal(berth, "pull", "o/other", "--as", "../../up")
    assert "too long" in refusal(berth, "pull", "o/m", "--as", "n" * 300)
    assert "printable" in refusal(berth, "pull", "o/m", "--as", "")


def test_the_token_goes_to_the_hub_alone(berth, hub):
    hub.publish("o/m", {"a": b"", "b": b"", "c": b"", FILE: WEIGHTS})
    hub.gated["o/m"] = "secret"
    hub.pages_url = hub.storage_url
    assert "is gated" in refusal(berth, "pull", "o/m")
    (hub.home / "token").write_text("secret\n")
    assert "that account" in refusal(berth, "pull", "o/m", env={"HF_TOKEN": "wrong"})
    hub.seen.clear()
    assert content(pull(berth, "o/m")) == WEIGHTS
    sent = "Bearer secret"  # The commit and two pages; the header and the file, each redirected.
    assert [seen.token for seen in hub.seen] == [sent, sent, None, sent, None, sent, None]


def test_downloads_only_what_is_new(berth, hub):
    old = pull(berth, "o/m")
    hub.publish("o/m", {FILE: WEIGHTS, "README.md": b"new"})
    assert "up to date" in berth("pull", "o/m").stdout
    assert content(pull(berth, "o/m", "--as", "twin")) == WEIGHTS
    assert len(hub.downloads()) == 1
    hub.publish("o/m", {FILE: b"better"})
    assert content(pull(berth, "o/m")) == b"better"
    assert not files(old)[0].exists()


def test_keeps_to_one_revision(berth, hub):
    def move_on(request, content):
        hub.publish("o/m", dict.fromkeys(shards, b"new"))
        request.answer_content(content)

    shards = {"m-00001-of-00002.gguf": b"1", "m-00002-of-00002.gguf": b"2"}
    hub.publish("o/m", shards)
    hub.file_faults = [move_on]
    assert content(pull(berth, "o/m")) == b"12"


def test_a_stored_model_does_without_the_hub(berth, hub):
    pull(berth, "o/m", "--as", "mine")
    hub.api_faults = [status(403)]
    assert "refuses access" in refusal(berth, "pull", "o/m:Q8_0", "--as", "mine")
    hub.close()
    result = berth("pull", "o/m", "--as", "mine")
    assert "mine is stored" in result.stdout
    assert "could not be asked" in result.stderr


def test_uses_the_hubs_cache_and_leaves_it_alone(berth, hub):
    cached = hub.cache(FILE, WEIGHTS)
    assert content(pull(berth, "o/m")) == WEIGHTS
    berth("rm", "o/m")
    assert (cached.read_bytes(), hub.downloads()) == (WEIGHTS, [])
    cached.write_bytes(WEIGHTS[::-1])
    assert content(pull(berth, "o/m")) == WEIGHTS


def test_comes_through_passing_faults(berth, hub):
    def ignore_range(request, content):
        request.answer(200, content[:150_000], length=len(content))

    hub.api_faults = [status(503), status(429, {"Retry-After": "1"})]
    hub.file_faults = [cut_after(1000), status(502), ignore_range]
    assert content(pull(berth, "o/m")) == WEIGHTS
    ranges = [seen.range for seen in hub.downloads()]
    assert ranges == [None, "bytes=1000-", "bytes=1000-", "bytes=150000-"]


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ([status(429, {"RateLimit": '"api";r=0;t=240'})], "in 240 seconds, or set HF_TOKEN"),
        ([lambda request: request.answer(200, b"<html>Sign in")], "check HF_ENDPOINT"),
        ([status(500)] * 5, "error: 500"),
    ],
)
def test_gives_up_on_lasting_faults(berth, hub, faults, message):
    hub.api_faults = list(faults)
    assert message in refusal(berth, "pull", "o/m")


def test_a_damaged_download_is_never_stored(berth, hub):
    hub.file_faults = [garble] * 3
    assert "checksum" in refusal(berth, "pull", "o/m")
    assert not list(berth.home.glob("models/[!.]*"))
    assert content(pull(berth, "o/m")) == WEIGHTS


def test_a_killed_update_keeps_the_old_model_and_resumes(berth, hub, stalled_pull):
    old = pull(berth, "o/m")
    hub.publish("o/m", {FILE: WEIGHTS[::-1]})
    process, _ = stalled_pull()
    process.kill()
    process.wait()
    hub.api_faults = [status(503)]
    assert pull(berth, "o/m") == old
    assert content(pull(berth, "o/m")) == WEIGHTS[::-1]
    assert hub.downloads()[-1].range == "bytes=100000-"


def test_a_second_pull_waits_for_the_first(berth, stalled_pull):
    first, release = stalled_pull()
    assert "being pulled" in refusal(berth, "rm", "o/m")
    second = start_pull(berth)
    assert "Waiting for another pull" in second.stderr.readline()
    release.set()
    assert "up to date" in second.communicate()[0]
    assert first.wait() == 0


def test_a_full_disk_loses_nothing(berth, hub):
    hub.listed_sizes[FILE] = 1 << 60
    assert "the download needs" in refusal(berth, "pull", "o/m")
    hub.listed_sizes.clear()
    # A limit on file size fails a write as a full disk does, while SIGXFSZ stays ignored.
    process = start_pull(
        berth,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
        restore_signals=False,
    )
    assert "pull again to resume" in process.communicate()[1]
    assert content(pull(berth, "o/m")) == WEIGHTS
    assert hub.downloads()[-1].range == "bytes=50000-"


def test_mends_files_but_never_overwrites_an_unreadable_manifest(berth):
    files(pull(berth, "o/m"))[0].write_bytes(b"cut")
    assert content(pull(berth, "o/m")) == WEIGHTS
    manifest = berth.home / "models/o%2Fm/manifest.json"
    for text, message in [('{"version": 2, "new": 1}', "upgrade Berth"), ("{", "damaged")]:
        manifest.write_text(text)
        assert message in refusal(berth, "pull", "o/m")
        assert manifest.read_text() == text
    berth("rm", "o/m")
    assert not manifest.parent.exists()


def test_draws_a_bar_only_on_a_terminal(berth):
    plain = berth("pull", "o/m").stderr
    assert f"Downloading {FILE}" in plain
    assert "\x1b" not in plain
    berth("rm", "o/m")
    screen, terminal = pty.openpty()
    start_pull(berth, stderr=terminal).communicate()
    assert f"\rDownloading {FILE} [" in os.read(screen, 4096).decode()
    os.close(screen)
    os.close(terminal)


def test_rm_deletes_only_what_berth_stored(berth, tmp_path):
    pull(berth, "o/m")
    own = tmp_path / "mine.gguf"
    stray = berth.home / "models/stray/weights.gguf"
    stray.parent.mkdir()
    for path in (own, stray):
        path.write_bytes(b"x")
    assert "never deletes" in refusal(berth, "rm", "mine", "--models", tmp_path)
    assert "never deletes" in refusal(berth, "rm", own)
    assert "did not put there" in refusal(berth, "rm", "stray")
    assert "to remove 'o/m'" in refusal(berth, "rm", "m")
    assert berth("rm", "..", "", "o/m", status=1).stdout == "Removed o/m\n"
    assert sorted(tmp_path.rglob("*.gguf")) == [stray, own]


def test_rm_clears_an_unfinished_pull(berth, stalled_pull):
    process, _ = stalled_pull()
    process.kill()
    process.wait()
    berth("rm", "o/m")
    assert not list(berth.home.rglob("*.partial"))

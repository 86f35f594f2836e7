"""Cached prompts outlast their model's load: in memory, or on disk if the owner says so."""

import os
import signal
import stat
import subprocess
from pathlib import Path

import pytest
import shaped_gguf as gguf
from harness import wait_until
from small_gguf import TOKEN_BYTES, write_adapter, write_model
from stand_in_gpu import GIB, MIB, fit, planned, pool, wait_for_pool
from test_cache import FORCED, SHAPES, probe, same, tokens

pytestmark = pytest.mark.sanitized

PROMPT = tokens(1, 600)
NEXT = [*PROMPT, FORCED, *tokens(2, 5)]
PARCEL = len(PROMPT) * TOKEN_BYTES


def serve(berth, names="ab", **options):
    for name in names:
        write_model(berth.models / f"{name}.gguf")
    return berth.serve("--threads", 1, **options)


def stop(daemon, model=""):
    daemon.http.post("/berth/v1/query", json={"stop": {"model": model}}).raise_for_status()


def leave(daemon, model, prompt=PROMPT):
    probe(daemon, model, prompt)
    stop(daemon, model)


def cached(daemon, model, prompt=NEXT):
    return probe(daemon, model, prompt)[1]


def held(daemon):
    """The bytes of saved caches in the daemon's memory."""
    total = 0
    for file in Path(f"/proc/{daemon.process.pid}/fd").iterdir():
        try:
            total += file.stat().st_blocks * 512 if "memfd:berth" in os.readlink(file) else 0
        except FileNotFoundError:
            continue
    return total


def on_disk(berth):
    return list(berth.home.glob("prompt-cache/*/cache"))


def greedy(daemon, model, prompt):
    answer = daemon.openai.completions.create(
        model=model, prompt=prompt, max_tokens=8, logprobs=0, temperature=0
    )
    chosen = answer.choices[0].logprobs
    return chosen.tokens, chosen.token_logprobs, answer.usage.prompt_tokens_details.cached_tokens


@pytest.mark.parametrize("shape", SHAPES)
def test_conversations_go_on_after_a_swap_as_if_computed_afresh(berth, shape):
    path = berth.models / "m.gguf"
    parts = gguf.metadata(shape, SHAPES[shape], "F16"), gguf.tensors(SHAPES[shape], "F16")
    gguf.write(path, *parts, fill=True)
    (berth.models / "twin.gguf").hardlink_to(path)
    daemon = berth.serve("--threads", 1, "--max-loaded", 1)
    prompts = [PROMPT, tokens(3, 2300)]
    for prompt in prompts:
        probe(daemon, "m", prompt)
    prompts = [[*prompt, FORCED, *tokens(2, 5)] for prompt in prompts]
    expected = [greedy(daemon, "twin", prompt) for prompt in prompts]
    assert set(daemon.loaded()) == {"twin"}
    for prompt, (text, values, reused) in reversed(list(zip(prompts, expected, strict=True))):
        assert reused < 10
        assert greedy(daemon, "m", prompt) == (text, same(values), len(prompt) - 6)
    daemon.stop()
    assert not (berth.home / "prompt-cache").exists()


def test_no_other_key_gets_it(berth):
    ann, bob = (berth("key", "add", name).stdout.strip() for name in ("ann", "bob"))
    daemon = serve(berth, "a")
    daemon.openai.api_key = ann
    probe(daemon, "a", PROMPT)
    berth("stop")
    daemon.openai.api_key = bob
    assert cached(daemon, "a") == 0
    daemon.openai.api_key = ann
    assert cached(daemon, "a") == len(PROMPT)


def test_it_serves_a_load_with_more_context_but_no_other_cache_type_or_adapter(berth):
    adapter = berth.home / "lora.gguf"
    write_adapter(adapter)
    berth.configure("models: {a: {context: 1024}}")
    daemon = serve(berth, "a")
    probe(daemon, "a", PROMPT)
    for block, expected in [
        ("context: 4096", len(PROMPT)),
        ("cache_type: q8_0", 0),
        (f"adapters: ['{adapter}']", 0),
    ]:
        reads = daemon.log.count("config.yaml again")
        berth.configure(f"models: {{a: {{{block}}}}}")
        wait_until(lambda reads=reads: daemon.log.count("config.yaml again") > reads)
        assert cached(daemon, "a") == expected
    stop(daemon)
    write_adapter(adapter, rank=8)
    assert cached(daemon, "a") == 0


def test_it_goes_when_the_model_is_changed_or_removed(berth):
    daemon = serve(berth, "a")
    leave(daemon, "a")
    write_model(berth.models / "a.gguf")
    assert cached(daemon, "a") == 0
    stop(daemon)
    assert PARCEL <= held(daemon) < 2 * PARCEL
    (berth.models / "a.gguf").unlink()
    wait_until(lambda: not held(daemon))


def test_what_was_shelved_outlasts_a_crash(berth):
    daemon = serve(berth, "a")
    probe(daemon, "a", PROMPT)
    probe(daemon, "a", tokens(3, 10))
    wait_until(lambda: held(daemon) > PARCEL + 8192)
    os.kill(daemon.loaded()["a"]["workerPid"], signal.SIGKILL)
    wait_until(lambda: not daemon.loaded())
    assert cached(daemon, "a") == len(PROMPT)


def test_the_oldest_go_to_keep_the_bound(berth):
    bound = 5 * PARCEL // 2
    berth.configure(f"saved_cache_bytes: {bound}")
    daemon = serve(berth)
    leave(daemon, "b")
    prompts = [tokens(seed, len(PROMPT)) for seed in (5, 6, 7)]
    for prompt in prompts:
        probe(daemon, "a", prompt)
    stop(daemon)
    assert 2 * PARCEL <= held(daemon) <= bound
    assert [cached(daemon, "a", prompt) > 10 for prompt in prompts] == [False, True, True]
    assert cached(daemon, "b") == 0


class Memory:
    """Shows a daemon a /proc/meminfo of the test's own."""

    def __init__(self, berth):
        self.path = berth.home.parent / "meminfo"
        self.path.touch()
        self.leave(8 * GIB)
        script = 'mount --bind "$0" /proc/meminfo && exec "$@"'
        self.prefix = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script]
        self.prefix.append(str(self.path))
        if subprocess.run([*self.prefix, "true"], capture_output=True).returncode:
            pytest.skip("no user namespaces")

    def leave(self, free):
        with self.path.open("r+") as file:
            file.write(f"MemTotal: {16 * GIB >> 10} kB\nMemAvailable: {free >> 10:12} kB\n")


def test_it_goes_under_pressure(berth):
    memory = Memory(berth)
    daemon = serve(berth, "a", prefix=memory.prefix)
    leave(daemon, "a")
    assert held(daemon) >= PARCEL
    memory.leave(900 * MIB)
    wait_for_pool(daemon, 0, lambda system: system["pressure"] == "PRESSURE_ELEVATED")
    wait_until(lambda: not held(daemon))


def test_it_gives_way_to_a_load_that_needs_the_room(berth):
    memory = Memory(berth)
    berth.add_puppet("small", memory_bytes=MIB)
    berth.add_puppet("vast", memory_bytes=4 * GIB)
    daemon = serve(berth, "a", prefix=memory.prefix)
    leave(daemon, "a")
    assert daemon.chat("small").status_code == 200
    stop(daemon)
    assert held(daemon) >= PARCEL
    free = planned(fit(daemon, "vast")) - PARCEL // 2
    memory.leave(free)
    wait_until(lambda: int(pool(daemon, 0)["capacityBytes"]) < free + 2 * PARCEL)
    assert daemon.chat("vast").status_code == 200
    assert held(daemon) == 0


def test_on_disk_it_outlasts_a_restart_but_not_its_model(berth):
    berth.configure("disk_cache_bytes: 1G")
    daemon = serve(berth)
    expected = greedy(daemon, "b", NEXT)[:2]
    probe(daemon, "a", PROMPT)
    daemon.stop()
    assert len(on_disk(berth)) == 2
    for path in [berth.home / "prompt-cache", *berth.home.glob("prompt-cache/**/*")]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
    (berth.models / "b.gguf").unlink()
    daemon = serve(berth, "")
    assert len(on_disk(berth)) == 1
    assert greedy(daemon, "a", NEXT) == (expected[0], same(expected[1]), len(PROMPT))
    berth.configure("")
    wait_until(lambda: "config.yaml again" in daemon.log)
    stop(daemon)
    assert not on_disk(berth)


def test_the_disk_keeps_its_bound(berth):
    berth.configure(f"disk_cache_bytes: {3 * PARCEL // 2}")
    daemon = serve(berth)
    leave(daemon, "a")
    leave(daemon, "b")
    assert len(on_disk(berth)) == 1
    assert (cached(daemon, "b"), cached(daemon, "a")) == (len(PROMPT), 0)


@pytest.mark.parametrize("damage", ["index", "state", "tokens", "cut", "tag"])
def test_damage_only_costs_computing_again(berth, damage):
    berth.configure("disk_cache_bytes: 1G")
    daemon = serve(berth, "a")
    text, values, _ = greedy(daemon, "a", NEXT)
    daemon.stop()
    (path,) = on_disk(berth)
    content = bytearray(path.read_bytes())
    places = {
        "index": 9,
        "state": len(content) // 2,
        "tokens": content.rindex(b"".join(t.to_bytes(4, "little") for t in PROMPT[-4:])),
    }
    if damage in places:
        content[places[damage]] ^= 1
    path.write_bytes(content[: len(content) // 2] if damage == "cut" else content)
    if damage == "tag":
        path.with_name("tag").write_bytes(b"\xff\n\n")
    daemon = serve(berth, "")
    assert greedy(daemon, "a", NEXT) == (text, same(values), 0)
    stop(daemon)
    assert cached(daemon, "a") > 0
    assert "died" not in daemon.log

"""`berth pull` from peers, between real daemons."""

import filecmp
import hashlib
import os
import random
import resource
import signal
import subprocess

import psutil
import pytest
from harness import PRESET, wait_until
from small_gguf import write_model
from test_hardware import RTX, devices  # noqa: F401
from test_pull import content, files, pull, refusal

pytest_plugins = ["fake_hub"]

MIB = 1 << 20
LARGE = 128 * MIB
WEIGHTS = random.Random(0).randbytes(700_000)
FILE = "m-Q4_K_M.gguf"


@pytest.fixture
def machines(grid, hub):
    """Makes machines that know no other hub, and give a silent peer up quickly."""

    def make(*names):
        made = grid.of(*names)
        for machine in made:
            env = {name: value for name, value in machine.env.items() if not name.startswith("HF_")}
            env |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(hub.home), "no_proxy": "127.0.0.1"}
            machine.env = env | {"BERTH_NO_DISCOVERY": "1", "BERTH_PEER_TIMEOUT_SECONDS": "2"}
        return made

    return make


def digest(*contents):
    hashes = "".join(hashlib.sha256(part).hexdigest() + "\n" for part in contents)
    return hashlib.sha256(hashes.encode()).hexdigest()


def stored(machine):
    return [path.name for path in machine.home.glob("models/[!.]*")]


def partial_size(machine):
    return sum(path.stat().st_size for path in machine.home.rglob("*.partial"))


def add_large(machine):
    """No two of its blocks are alike, so one at a wrong offset would show."""
    path = machine.models / "large.gguf"
    with path.open("wb") as file:
        for i in range(LARGE // MIB):
            file.write(b"%7d\n" % i * (MIB // 8))
    return path


@pytest.fixture
def halted_pull():
    """Starts a pull of the large model, and suspends it once some of that has come."""
    started = []

    def start(machine):
        process = subprocess.Popen(
            [machine.program, "pull", "large"],
            env=machine.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        started.append(process)
        wait_until(lambda: partial_size(machine))
        process.send_signal(signal.SIGSTOP)
        assert partial_size(machine) < LARGE - 16 * MIB
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


def finish(process, status=0):
    process.send_signal(signal.SIGCONT)
    output = process.communicate(timeout=60)[0]
    assert process.returncode == status, output
    return output


def sender(*candidates):
    def is_sending(machine):
        opened = psutil.Process(machine.daemon.process.pid).open_files()
        return any(file.path.endswith("large.gguf") for file in opened)

    (only,) = filter(is_sending, candidates)
    return only


def test_a_model_in_place_becomes_a_stored_one_that_runs(machines, hub):
    a, b = machines("a", "b")
    original = a.add_puppet("Chat", token_ms=1).read_bytes()
    a.start(shares=False)
    wait_until(lambda: a.sees(a))
    assert "Chat is ready (11 B, from a)" in b("pull", "chat").stdout
    model = pull(b, "chat")
    assert (model["format"], content(model)) == ("puppet", original)
    assert model["digest"] == f"sha256:{digest(original)}"
    assert model["source"] == {"peer": {"node": "a", "model": "Chat"}}
    assert "the node a" in b("ls").stdout
    assert not hub.seen

    a.daemon.stop()
    assert "no peer offers 'Chat'" in b("pull", "Chat").stderr
    assert b.start().chat("chat").status_code == 200
    b("rm", "Chat")
    assert not stored(b)


def test_every_shard_and_the_projector_travel(grid, machines):
    a, b = machines("a", "b")
    parts = {
        "é #1-00001-of-00003.gguf": WEIGHTS,
        "é #1-00002-of-00003.gguf": b"",
        "é #1-00003-of-00003.gguf": WEIGHTS,
        "mmproj-F16.gguf": b"eye",
    }
    (a.models / "deep").mkdir()
    for name, part in parts.items():
        (a.models / "deep" / name).write_bytes(part)
    grid.start(machines=[a])
    model = pull(b, "é #1", "--as", "../mine")
    assert {path.name: path.read_bytes() for path in files(model)} == parts
    assert all(path.resolve().is_relative_to(b.home / "models") for path in files(model))
    assert model["artifact"]["multiFile"]["files"][3]["role"] == "FILE_ROLE_PROJECTOR"
    assert (model["name"], model["digest"]) == ("../mine", f"sha256:{digest(*parts.values())}")


def test_different_files_under_one_name_need_a_choice(grid, machines):
    a, b, c = machines("a", "b", "c")
    one, other = (m.add_puppet("m", token_ms=i).read_bytes() for i, m in enumerate([a, b]))
    grid.start()
    choices = refusal(c, "pull", "m")
    assert f"'m@{digest(one)[:12]}' (on a)" in choices
    assert f"'m@{digest(other)[:12]}' (on b)" in choices
    assert "8 digits" in refusal(c, "pull", f"m@{digest(one)[:7]}")
    assert "a does not offer" in refusal(c, "pull", f"m@{digest(other)}", "--from", "a")
    assert "cannot reach a peer named 'z'" in refusal(c, "pull", "m", "--from", "z")
    assert "OWNER/REPO" in refusal(c, "pull", "m", "--from", "hub")
    assert content(pull(c, f"m@{digest(other)[:8]}")) == other
    assert content(pull(c, "m", "--from", "a")) == one
    assert stored(c) == ["m"]


def test_a_pull_follows_the_peers_changes_and_keeps_other_models(grid, machines):
    a, b = machines("a", "b")
    a.add_puppet("m", token_ms=1)
    a.add_puppet("other")
    grid.start()
    b("pull", "m")
    assert "up to date" in b("pull", "m").stdout
    assert "already names a model from a" in refusal(b, "pull", "other", "--as", "m")

    grid.await_meeting()  # Its own daemon now offers the old files, which must not count.
    newer = a.add_puppet("m", token_ms=2).read_bytes()
    wait_until(lambda: digest(newer) in str(a.nodes()["a"]))
    (path,) = files(pull(b, "m"))
    assert path.read_bytes() == newer
    path.unlink()
    assert content(pull(b, "m")) == newer


def test_the_hub_gives_what_no_peer_has_and_every_update(grid, machines, hub):
    a, b, c = machines("a", "b", "c")
    hub.publish("o/m", {FILE: WEIGHTS})
    grid.start(machines=[a])
    from_hub = pull(a, "o/m:Q4_K_M")
    grid.await_meeting([a])
    hub.seen.clear()
    model = pull(b, "o/m")
    assert not hub.seen
    for field in ["name", "digest", "source"]:
        assert model[field] == from_hub[field]

    assert "up to date" in b("pull", "o/m:Q4_K_M").stdout
    assert hub.seen
    assert not hub.downloads()
    hub.publish("o/m", {FILE: b"newer"})
    assert content(pull(b, "m")) == b"newer"
    assert content(pull(b, "m", "--from", "a")) == WEIGHTS
    assert content(pull(c, "o/m", "--from", "hub")) == b"newer"


def test_without_a_grid_only_the_hub_is_asked(machines, berth, hub):
    assert "no grid" in refusal(berth, "pull", "m", "--from", "a")
    (a,) = machines("a")
    a.configure("grid: false\n")
    hub.publish("o/m", {FILE: WEIGHTS})
    assert "peers" not in a("pull", "o/m").stderr


def test_a_model_that_cannot_run_here_needs_force(grid, machines, berth, devices):  # noqa: F811
    a, b = machines("a", "b")
    write_model(a.models / "small.gguf")
    grid.start(machines=[a])
    assert "warning" not in b("pull", "small").stderr
    b("rm", "small")

    devices.write_text(RTX)  # The engine does not see it.
    del b.env["BERTH_FORCE_RUNTIME"]
    b.env |= {name: berth.env[name] for name in ["STAND_IN_DEVICES", "LD_LIBRARY_PATH"]}
    assert "small cannot run here" in refusal(b, "pull", "small")
    assert (stored(b), partial_size(b)) == ([], 0)
    assert "is ready" in b("pull", "small", "--force").stdout


def test_wrong_bytes_are_never_stored(grid, machines, hub):
    a, b, c = machines("a", "b", "c")
    hub.publish("o/m", {FILE: WEIGHTS})
    paths = [files(pull(machine, "o/m", "--from", "hub"))[0] for machine in (a, b)]
    grid.start(machines=[a, b])
    for path in paths:
        path.write_bytes(WEIGHTS[::-1])
    assert "arrived with the checksum" in refusal(c, "pull", "o/m")
    assert (stored(c), partial_size(c)) == ([], 0)

    for good, bad in [paths, paths[::-1]]:  # Whichever is the nearer.
        good.write_bytes(WEIGHTS)
        bad.write_bytes(WEIGHTS[::-1])
        assert content(pull(c, "o/m")) == WEIGHTS
        c("rm", "o/m")


def test_an_interrupted_pull_resumes_at_its_offset(grid, machines, halted_pull):
    a, b = machines("a", "b")
    original = add_large(a)
    grid.start(machines=[a])
    daemon = psutil.Process(a.daemon.process.pid)
    before = daemon.memory_info().rss
    process = halted_pull(b)
    assert daemon.memory_info().rss - before < LARGE / 2 or PRESET != "release"
    process.kill()
    wait_until(lambda: not any(file.path == str(original) for file in daemon.open_files()))

    limit = LARGE - 20 * MIB

    def fill_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    command = [b.program, "pull", "large"]
    full = subprocess.run(command, env=b.env, preexec_fn=fill_disk, capture_output=True, text=True)
    assert "pull again to resume" in full.stderr
    assert (stored(b), partial_size(b)) == ([], limit)

    read = daemon.io_counters().read_chars
    assert filecmp.cmp(files(pull(b, "large"))[0], original, shallow=False)
    assert 20 * MIB <= daemon.io_counters().read_chars - read < 24 * MIB


@pytest.mark.parametrize("fate", ["kill", "freeze"])
def test_another_peer_goes_on_for_one_that_is_lost(grid, machines, halted_pull, fate):
    a, b, c = machines("a", "b", "c")
    original = add_large(a)
    os.link(original, b.models / "large.gguf")
    grid.start(machines=[a, b])
    process = halted_pull(c)
    lost = sender(a, b)
    getattr(lost, fate)()
    assert f"from {'b' if lost is a else 'a'})" in finish(process)
    assert filecmp.cmp(next(c.home.rglob("large.gguf")), original, shallow=False)


def test_the_loss_of_the_only_peer_is_a_clear_error(grid, machines, halted_pull):
    a, b = machines("a", "b")
    add_large(a)
    grid.start(machines=[a])
    process = halted_pull(b)
    a.freeze()
    output = finish(process, status=1)
    assert "cannot fetch large.gguf from a" in output
    assert "pull again to resume" in output
    assert partial_size(b)
    assert not stored(b)
    a.thaw()
    assert "is ready" in b("pull", "large").stdout


def test_a_daemon_stops_cleanly_while_it_sends(grid, machines, halted_pull):
    a, b = machines("a", "b")
    add_large(a)
    grid.start(machines=[a])
    process = halted_pull(b)
    process.send_signal(signal.SIGCONT)
    a.daemon.stop()

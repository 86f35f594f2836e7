"""The failure contract of docs/grid.md, row by row. Partitions are in test_grid_network.py."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pacer
import pytest
from harness import MODEL, sse, user, wait_until
from test_streams import begin, work

pytestmark = pytest.mark.sanitized

TOKENS = 300
ANSWER = pacer.answer(user("Hello"), 1, TOKENS)
IMPATIENT = ("--peer-timeout-seconds", "1")


def three(grid, *args, **pace):
    """An entry with no model, and two nodes with the same one."""
    entry, *holders = grid.of("entry", "a", "b")
    for machine in holders:
        machine.add_pacer("m", **({"step_us": 5000} | pace))
    grid.start(*args)
    return entry, {machine.name: machine for machine in holders}


def follow(entry, on_token, model="m", **fields):
    """Calls `on_token(count, first_node)`. Returns the text, the first node and the last chunk."""
    text, last = "", None
    with entry.daemon.stream(model, **({"seed": 1, "max_tokens": TOKENS} | fields)) as response:
        assert response.status_code == 200, response.read()
        for count, chunk in enumerate(sse(response)):
            if chunk != "[DONE]":
                last = chunk
                text += "".join(c["delta"].get("content") or "" for c in chunk.get("choices", []))
                on_token(count, response.headers["Berth-Node"])
    return text, response.headers["Berth-Node"], last


def at(count, action):
    return lambda now, node: action(node) if now == count else None


def is_idle(machine):
    streams = [n["streamsSent"] + n["streamsReceived"] for n in machine.nodes().values()]
    return work(machine.daemon, "m") == (0, 0) and not any(streams)


def test_with_no_capable_node_the_error_has_each_ones_reason(grid):
    entry, private, gone = grid.of("entry", "private", "gone")
    for machine in (private, gone):
        machine.add_pacer("m")
        machine.start(shares=machine is gone)
    entry.start()
    grid.await_meeting()
    gone.kill()
    wait_until(lambda: entry.nodes()["gone"]["problem"] == "away")
    reply = entry.daemon.chat("m")
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "no_route")
    assert "private: it would run on the CPU" in reply.text and "gone: it is away" in reply.text
    private.kill()
    wait_until(lambda: "which is away" in entry.daemon.chat("m").text)
    assert entry.daemon.chat("m").status_code == 503


def test_a_node_that_refuses_is_passed_over_and_a_full_grid_says_so(grid):
    entry, _ = three(grid, "--max-waiting", "0", parallel=1, step_us=100_000)
    pin = {"Berth-Node": "a", "Berth-Fallback": "allow"}
    with entry.daemon.http.stream(
        "POST",
        "/v1/chat/completions",
        headers=pin,
        json={"model": "m", "messages": user("Hi"), "stream": True, "max_tokens": 999},
    ) as first:
        assert first.headers["Berth-Node"] == "a"
        assert entry.daemon.chat("m", max_tokens=1, headers=pin).headers["Berth-Node"] == "b"
        with entry.daemon.stream("m", max_tokens=999):
            reply = entry.daemon.chat("m")
    assert reply.status_code == 429 and "Retry-After" in reply.headers
    assert "a: 0 requests already wait" in reply.text and "b: 0 requests already wait" in reply.text


@pytest.mark.parametrize("pace", [{"load_ms": 1500}, {"prefill_us": 300_000}])
def test_death_before_the_first_token(grid, pace):
    entry, holders = three(grid, **pace)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(entry.daemon.chat, "m", seed=1, max_tokens=5)
        doomed = wait_until(lambda: [m for m in holders.values() if sum(work(m.daemon, "m"))])[0]
        doomed.kill()
        assert reply.result().json()["choices"][0]["message"]["content"] == ANSWER[:20]
    assert reply.result().headers["Berth-Node"] != doomed.name


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_stream_outlives_its_node(grid, fault):
    entry, holders = three(grid, *IMPATIENT)
    text, first, last = follow(entry, at(5, lambda node: getattr(holders[node], fault)()))
    assert text == ANSWER
    assert last["berth"]["node"] != first and last["choices"][0]["finish_reason"] == "length"
    assert entry.nodes()[first]["problem"] == "away"
    assert {entry.daemon.chat("m", max_tokens=1).headers["Berth-Node"] for _ in range(5)} == set(
        holders
    ) - {first}

    holders[first].thaw() if fault == "freeze" else holders[first].start(*IMPATIENT)
    wait_until(lambda: entry.sees(holders[first]) and is_idle(holders[first]))
    assert entry.daemon.chat("m", max_tokens=1, headers={"Berth-Node": first}).is_success


@pytest.mark.parametrize(("temperature", "choices"), [(0, 1), (0.8, 2)])
def test_a_real_models_stream_outlives_its_node(grid, temperature, choices):
    entry, *holders = grid.of("entry", "a", "b")
    for machine in holders:
        machine.add_real_model()
    grid.start("--threads", "1")
    generate = {
        "prompts": [{"text": "One, two, three, four, five, six,"}],
        "maxTokens": 40,
        "ignoreEos": True,
        "choices": choices,
        "sampling": {"temperature": temperature},
    }
    events = []
    with entry.daemon.http.stream(
        "POST", "/berth/v1/streams", json={"model": MODEL, "generate": generate}
    ) as response:
        for event in sse(response):
            events.append(event)
            if len(events) == 7:
                next(m for m in holders if m.name == events[0]["placed"]["node"]).kill()
    assert [int(event["number"]) for event in events] == list(range(1, len(events) + 1))
    assert events[-1]["done"]["placement"]["node"] != events[0]["placed"]["node"]
    assert events[-1]["done"]["usage"]["completionTokens"] == 40 * choices
    (started,) = (event["started"] for event in events if "started" in event)
    generate["sampling"]["seed"] = started["seed"]

    def tokens(stream, choice):
        return [
            e["delta"]["token"]
            for e in stream
            if "delta" in e and e["delta"].get("choice", 0) == choice
        ]

    undisturbed = entry.daemon.events({"model": MODEL, "generate": generate})
    for choice in range(choices):
        assert len(tokens(events, choice)) == 40
        # Batches round differently, so a sampled answer may part from it later.
        same = 40 if temperature == 0 else 2
        assert tokens(events, choice)[:same] == tokens(undisturbed, choice)[:same]


def test_a_stream_never_moves_to_other_files_and_never_ends_as_if_all_were_well(grid):
    entry, doomed, other = grid.of("entry", "doomed", "other")
    doomed.add_pacer("m", step_us=5000)
    grid.start(*IMPATIENT)

    def replace(_):
        other.add_pacer("m", step_us=5001)
        doomed.kill()

    text, _, last = follow(entry, at(5, replace))
    assert ANSWER.startswith(text) and text != ANSWER
    assert last["error"]["code"] == "node_lost"
    assert "node 'doomed' was lost" in last["error"]["message"]


def test_a_stream_waits_a_moment_for_its_only_node_to_come_back(grid):
    entry, holder = grid.of("entry", "holder")
    holder.add_pacer("m", step_us=5000)
    grid.start("--peer-timeout-seconds", "20")
    text, _, _ = follow(entry, at(5, lambda _: (holder.kill(), holder.start())))
    assert text == ANSWER


def test_a_stream_outlives_its_worker_with_no_grid_at_all(berth):
    berth.add_real_model()
    daemon = berth.serve("--threads", "1")
    berth.daemon = daemon
    fields = {"model": MODEL, "temperature": 0, "max_tokens": 40, "ignore_eos": True}

    def kill(_):
        os.kill(daemon.loaded()[MODEL]["workerPid"], signal.SIGKILL)

    messages = user("Count from 1 to 30, with commas.")
    text, _, last = follow(berth, at(5, kill), messages=messages, **fields)
    assert "signal 9" in daemon.log and last["choices"][0]["finish_reason"] == "length"
    assert text == follow(berth, at(-1, None), messages=messages, **fields)[0]


def test_one_bad_input_cannot_kill_every_worker(grid):
    machines = grid.of("a", "b", "c", "d", "e")
    for machine in machines:
        machine.add_puppet("m", crash_at_token=-1)
    grid.start()
    reply = machines[0].daemon.chat("m")
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "worker_died")
    assert sum("berth: error" in machine.daemon.log for machine in machines) == 3


def test_a_slow_reader_pauses_its_own_stream_on_the_other_node(grid):
    entry, holder = grid.of("entry", "holder")
    holder.add_puppet("m", parallel=1, token_bytes=10_000)
    grid.start()
    with begin(entry.daemon, "m", stream=True, max_tokens=3000) as stalled:
        wait_until(lambda: work(holder.daemon, "m") == (1, 0))
        assert entry.daemon.chat("m", max_tokens=500).json()["usage"]["completion_tokens"] == 500
        assert work(holder.daemon, "m") == (1, 0)
        events = [line[6:] for line in stalled.makefile("rb") if line.startswith(b"data: {")]
    text = "".join(json.loads(event)["choices"][0]["delta"]["content"] for event in events)
    assert text.split() == [str(number) for number in range(3000)]


@pytest.mark.parametrize("phase", ["load_ms", "first_token_ms", "token_ms"])
def test_a_client_that_leaves_frees_its_place_on_the_other_node(grid, phase):
    entry, holder = grid.of("entry", "holder")
    holder.add_puppet("m", parallel=1, **{phase: 600_000})
    grid.start()
    for stream in (False, True):
        with begin(entry.daemon, "m", stream=stream), begin(entry.daemon, "m", stream=stream):
            wait_until(
                lambda: work(holder.daemon, "m") == ((0, 2) if phase == "load_ms" else (1, 1))
            )
        wait_until(lambda: is_idle(holder) and is_idle(entry))


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_the_entry_nodes_death_cancels_the_work(grid, fault):
    entry, holder = grid.of("entry", "holder")
    holder.add_puppet("m", token_ms=600_000)
    grid.start(*IMPATIENT)
    with begin(entry.daemon, "m", stream=True):
        wait_until(lambda: work(holder.daemon, "m") == (1, 0))
        getattr(entry, fault)()
        wait_until(lambda: is_idle(holder))


def test_a_deadline_holds_even_on_a_frozen_node(grid):
    entry, holder = grid.of("entry", "holder")
    holder.add_puppet("m", token_ms=600_000)
    grid.start("--peer-timeout-seconds", "600")
    assert entry.daemon.chat("m", headers={"Berth-Timeout": "soon"}).status_code == 400
    for _ in range(2):
        reply = entry.daemon.chat("m", headers={"Berth-Timeout": "300ms"})
        assert (reply.status_code, reply.json()["error"]["code"]) == (504, "deadline_exceeded")
        holder.freeze()
    holder.thaw()
    wait_until(lambda: is_idle(holder) and is_idle(entry))


def as_version(machine, protocols):
    machine.program = machine.build / "tests" / "berth_of_another_version"
    machine.env["TEST_PROTOCOLS"] = protocols


def test_adjacent_versions_work_together_and_others_say_what_to_upgrade(grid):
    old, next_one, far = grid.of("old", "next", "far")
    as_version(next_one, "1 2")
    as_version(far, "2 3")
    for machine in grid.machines:
        machine.add_puppet(f"on {machine.name}", load_ms=grid.machines.index(machine))
        machine.start()
    grid.await_meeting([old, next_one])
    grid.await_meeting([next_one, far])
    for entry, other in ((old, next_one), (next_one, old), (next_one, far), (far, next_one)):
        assert entry.daemon.chat(f"on {other.name}").headers["Berth-Node"] == other.name
    wait_until(lambda: "upgrade this machine" in old.nodes()["far"]["problem"])
    wait_until(lambda: "upgrade that one" in far.nodes()["old"]["problem"])
    assert old.daemon.chat("on far").status_code == 404


def test_a_node_that_keeps_failing_is_benched_and_then_tried_again(grid):
    entry, holders = three(grid)
    pin = {"Berth-Node": "a", "Berth-Fallback": "allow"}
    body = {"model": "m", "messages": user("Hello"), "stream": True, "seed": 1, "max_tokens": 100}
    for _ in range(3):
        with entry.daemon.http.stream(
            "POST", "/v1/chat/completions", json=body, headers=pin
        ) as response:
            assert response.headers["Berth-Node"] == "a"
            os.kill(holders["a"].daemon.loaded()["m"]["workerPid"], signal.SIGKILL)
            assert list(sse(response))[-2]["berth"]["node"] == "b"
    assert "benched" in entry.nodes()["a"]["problem"]
    assert "benched" in entry("route", "m").stdout
    assert entry.daemon.chat("m", max_tokens=1, headers=pin).headers["Berth-Node"] == "b"
    wait_until(lambda: entry.sees(holders["a"]))
    assert entry.daemon.chat("m", max_tokens=1, headers=pin).headers["Berth-Node"] == "a"


def test_sigterm_moves_the_streams_that_can_move(grid):
    entry, holders = three(grid, "--drain-seconds", "600")
    text, first, last = follow(entry, at(5, lambda node: holders[node].daemon.stop()))
    assert text == ANSWER and last["berth"]["node"] != first


def test_sigterm_lets_the_other_streams_finish(grid):
    entry, holder = grid.of("entry", "holder")
    holder.add_pacer("m", step_us=5000)
    grid.start("--drain-seconds", "600")

    def drain(_):
        holder.daemon.process.terminate()
        wait_until(lambda: entry.nodes()["holder"]["problem"] == "draining")
        assert "it is stopping" in entry.daemon.chat("m", max_tokens=1).text

    with holder.daemon.stream("m", seed=1, max_tokens=2 * TOKENS) as own:
        assert follow(entry, at(5, drain))[0] == ANSWER
        assert list(sse(own))[-1] == "[DONE]"
    assert holder.daemon.process.wait(30) == 0


def test_a_drain_ends_in_time(grid):
    entry, holder = grid.of("entry", "holder")
    holder.add_pacer("m", step_us=100_000)
    grid.start("--drain-seconds", "0.2", *IMPATIENT)
    _, _, last = follow(entry, at(1, lambda _: holder.daemon.stop()))
    assert last["error"]["code"] == "shutting_down"


@pytest.mark.parametrize("is_still_full", [False, True])
def test_a_stream_moves_to_a_node_that_was_full_at_first(grid, is_still_full):
    entry, holders = three(grid, "--max-waiting", "0", parallel=1, step_us=10_000)
    pin = {"Berth-Node": "a", "Berth-Fallback": "allow"}
    body = {"model": "m", "messages": user("Hello"), "stream": True, "max_tokens": TOKENS}
    with begin(holders["a"].daemon, "m", stream=True, max_tokens=3000) as occupant:
        wait_until(lambda: work(holders["a"].daemon, "m") == (1, 0))
        with entry.daemon.http.stream(
            "POST", "/v1/chat/completions", json=body, headers=pin
        ) as response:
            assert response.headers["Berth-Node"] == "b"
            if is_still_full:
                holders["b"].kill()
                wait_until(lambda: "moves on" in entry.daemon.log)
                occupant.close()
            else:
                occupant.close()
                wait_until(lambda: is_idle(holders["a"]))
                holders["b"].kill()
            assert list(sse(response))[-2]["berth"]["node"] == "a"


@pytest.mark.parametrize(("asked", "tokens"), [("entry", 1), ("holder", 5)])
def test_sigterm_waits_for_an_answers_last_bytes(grid, asked, tokens):
    entry, holder = grid.of("entry", "holder")
    holder.add_puppet("m", first_token_ms=500, token_bytes=5_000_000)
    grid.start("--drain-seconds", "600")
    daemon = (entry if asked == "entry" else holder).daemon
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(daemon.chat, "m", max_tokens=tokens)
        wait_until(lambda: work(holder.daemon, "m") == (1, 0))
        holder.daemon.process.terminate()
        assert reply.result().json()["usage"]["completion_tokens"] == tokens
    assert holder.daemon.process.wait(30) == 0


def test_a_damaged_model_does_not_bench_its_node(grid):
    desk = grid.add("desk")
    (desk.models / "bad.gguf").write_text("junk")
    grid.start()
    for _ in range(5):
        assert "not a GGUF file" in desk.daemon.chat("bad").text
        time.sleep(0.02)  # Failures that come together count as one.
    assert not desk.nodes()["desk"]["problem"]

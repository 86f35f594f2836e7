"""Loading, evicting and giving way, and the artifacts that tell of it."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from harness import sse, wait_until
from small_gguf import TOKEN_BYTES, write_model
from stand_in_gpu import (
    GIB,
    MIB,
    Cards,
    ask,
    codes,
    fit,
    free_on_card,
    planned,
    pool,
    text_of,
    wait_for_pool,
)


@contextmanager
def subscribe(daemon, **subscription):
    with daemon.http.stream("GET", "/berth/v1/events", params=subscription) as response:
        assert response.status_code == 200, response.read()
        yield sse(response)


def model_events(daemon):
    return subscribe(daemon, keys="model/*", cadence="event_driven")


def take(events, count):
    """As in "loaded a"."""
    taken = (next(events) for _ in range(count))
    return [f"{e['key'].removeprefix('model/')} {e['model']['placement']['model']}" for e in taken]


def together(*calls):
    with ThreadPoolExecutor(len(calls)) as threads:
        return [future.result() for future in [threads.submit(call) for call in calls]]


def room_for(berth, count, names):
    """A daemon whose card holds so many of these equal models, each in its own worker."""
    for name in names:
        write_model(berth.models / f"{name}.gguf", large=True)
    cards = Cards(berth, 8 * GIB)
    one = planned(berth.json("fit", berth.models / "a.gguf", "--context", 512))
    cards.leave(count * one + one // 2)
    return berth.serve("--context", 512)


@pytest.mark.sanitized
def test_two_loads_never_count_the_same_memory(berth):
    daemon = room_for(berth, 1, "abc")
    with model_events(daemon) as events:
        together(*(lambda name=name: ask(daemon, name) for name in "abc"))
        keys = [event.split()[0] for event in take(events, 8)]
    assert keys == (["loading", "loaded", "unloaded"] * 3)[:8]


def test_the_least_recently_used_model_is_evicted(berth):
    daemon = room_for(berth, 2, "abc")
    for name in "aba":
        ask(daemon, name)
    assert len({model["workerPid"] for model in daemon.loaded().values()}) == 2
    assert fit(daemon, "c")["evidence"]["evicts"]
    ask(daemon, "c")
    assert set(daemon.loaded()) == {"a", "c"}


def test_a_preloaded_model_stays_until_it_is_stopped(berth):
    berth.configure("models:\n  a:\n    preload: true\n")
    daemon = room_for(berth, 1, "ab")
    wait_until(lambda: "loaded a" in daemon.log)
    assert codes(fit(daemon, "b"), "suggestions") == ["unload", "device"]
    assert "'berth stop a'" in text_of(ask(daemon, "b", status=503))
    berth("stop", "a")
    ask(daemon, "b")


@pytest.mark.sanitized
def test_small_models_share_a_worker(berth):
    Cards(berth, 8 * GIB)
    daemon = berth.serve("--context", 65536)
    for name in "ab":
        write_model(berth.models / f"{name}.gguf")
        ask(daemon, name)
    (worker,) = {model["workerPid"] for model in daemon.loaded().values()}
    before = free_on_card(daemon)
    berth("stop", "a")
    assert free_on_card(daemon) >= before + 65536 * TOKEN_BYTES
    ask(daemon, "b")
    assert daemon.loaded()["b"]["workerPid"] == worker


def test_a_second_model_takes_the_second_gpu(berth):
    Cards(berth, 2 * GIB, 2 * GIB)
    daemon = berth.serve("--context", 131072)
    for name in "ab":
        write_model(berth.models / f"{name}.gguf")
    assert [ask(daemon, name).headers["Berth-Device"] for name in "ab"] == ["cuda0", "cuda1"]
    assert set(daemon.loaded()) == {"a", "b"}


def test_each_tier_of_pressure(berth):
    cards = Cards(berth, 16 * GIB)
    cards.behave(pause_ms=20)
    for name in ("idle", "busy"):
        write_model(berth.models / f"{name}.gguf")
    daemon = berth.serve("--context", 8192)

    def press(free, tier):
        cards.leave(cards.free[0] - free_on_card(daemon) + free)
        wait_for_pool(daemon, 1, lambda card: card["pressure"] == tier)
        assert next(tiers)["pool"]["pressure"] == tier

    def cached():
        return ask(daemon, "idle", 100).json()["usage"]["prompt_tokens_details"]["cached_tokens"]

    with (
        subscribe(daemon, keys="memory/pressure/0000:f0:00.0", cadence="on_artifact") as tiers,
        daemon.stream("busy", max_tokens=8000, ignore_eos=True) as response,
    ):
        assert next(tiers)["pool"]["pressure"] == "PRESSURE_NORMAL"
        chunks = sse(response)
        next(chunks)
        assert (cached(), cached() > 100) == (0, True)
        unseen = 2 * 176 * MIB
        press(unseen + 900 * MIB, "PRESSURE_ELEVATED")
        assert cached() == 0
        assert set(daemon.loaded()) == {"idle", "busy"}
        press(unseen + 260 * MIB, "PRESSURE_HIGH")
        wait_until(lambda: "unloaded idle: memory is short" in daemon.log)
        press(MIB, "PRESSURE_CRITICAL")
        assert "Retry-After" in ask(daemon, "busy", status=429).headers
        assert daemon.loaded()["busy"]["running"] == 1
        press(8 * GIB, "PRESSURE_NORMAL")
        ask(daemon, "busy")


def test_what_an_unloaded_model_gave_back_is_guarded_again(berth):
    for name in "ab":
        write_model(berth.models / f"{name}.gguf", large=True)
    cards = Cards(berth, 8 * GIB)
    cards.leave(
        2 * planned(berth.json("fit", berth.models / "a.gguf", "--context", 512)) + 200 * MIB
    )
    daemon = berth.serve("--context", 512)
    for name in "ab":
        ask(daemon, name)
    assert pool(daemon, 1)["pressure"] == "PRESSURE_NORMAL", "it is full by plan"
    berth("stop", "b")
    cards.leave(cards.free[0] - free_on_card(daemon))
    wait_until(lambda: fit(daemon, "b") and "unloaded a: memory is short" in daemon.log, 10)


def test_on_the_cpu_memory_is_taken_as_it_is_used(berth):
    write_model(berth.models / "m.gguf")
    daemon = berth.serve("--threads", 1)
    ask(daemon, "m")
    loaded = daemon.loaded()["m"]
    first = int(pool(daemon, 0)["reservedBytes"])
    assert first == int(loaded["memory"]["totalBytes"]) - (131072 - 2048) * TOKEN_BYTES
    ask(daemon, "m", 2100)
    grown = first + 2048 * TOKEN_BYTES
    wait_for_pool(daemon, 0, lambda system: int(system["reservedBytes"]) >= grown)
    assert int(pool(daemon, 0)["reservedBytes"]) < grown + 4096 * TOKEN_BYTES  # With the shelf's.
    assert daemon.loaded()["m"]["workerPid"] == loaded["workerPid"]


@pytest.mark.sanitized
def test_a_model_with_work_is_never_evicted_and_no_waiter_starves(berth):
    for name in "abc":
        berth.add_puppet(name, token_ms=5, load_ms=20)
    daemon = berth.serve("--max-loaded", 1)
    served = []

    def count_to(name, tokens):
        assert text_of(daemon.chat(name, max_tokens=tokens)).split() == list(
            map(str, range(tokens))
        )

    def keep_a_busy(tokens):
        wait_until(lambda: count_to("a", tokens) or len(served) == 2)

    def wait_for(name):
        wait_until(lambda: daemon.loaded().get("a", {}).get("running", 0) > 1)
        count_to(name, 3)
        served.append(name)

    busy = [lambda tokens=tokens: keep_a_busy(tokens) for tokens in (37, 53, 71)]
    together(*busy, lambda: wait_for("b"), lambda: wait_for("c"))


@pytest.mark.sanitized
def test_requests_that_meet_the_idle_timer_all_finish(berth):
    for name in "abc":
        berth.add_puppet(name)
    berth.configure("idle_seconds: 1ms\nmax_loaded: 1\n")
    daemon = berth.serve()

    def insist(name):
        return {daemon.chat(name, max_tokens=2).status_code for _ in range(15)}

    assert together(*(lambda name=name: insist(name) for name in "abc")) == [{200}] * 3
    wait_until(lambda: "it was idle" in daemon.log)


@pytest.mark.sanitized
def test_polling_keeps_no_model_loaded(berth):
    berth.add_puppet("a")
    berth.configure("idle_seconds: 300ms\n")
    daemon = berth.serve()

    def poll():
        for path in ("/health", "/v1/models", "/berth/v1/fit?model=a", "/berth/v1/route?model=a"):
            daemon.http.get(path).raise_for_status()
        return daemon.loaded()

    with model_events(daemon) as events:
        daemon.chat("a").raise_for_status()
        wait_until(lambda: not poll(), 10)
        assert take(events, 2) == ["loading a", "loaded a"]
        assert next(events)["model"]["reason"] == "it was idle"


@pytest.mark.sanitized
def test_the_queue_is_bounded(berth):
    berth.add_puppet("a", parallel=1, memory_bytes=1, token_ms=60000)
    berth.configure("max_waiting: 1\n")
    daemon = berth.serve()
    request = {"model": "a", "kind": "generate", "generate": {"messages": [{"role": "user"}]}}
    with daemon.stream("a"), daemon.http.stream("POST", "/berth/v1/streams", json=request):
        wait_until(lambda: daemon.loaded()["a"]["waiting"] == 1)
        assert daemon.chat("a").status_code == 429


@pytest.mark.sanitized
def test_a_measured_figure_replaces_an_estimate(berth):
    (berth.models / "m.weighed").write_bytes(bytes(MIB))
    daemon = berth.serve("--plugins", berth.build / "tests" / "gate" / "weighed.so")
    assert fit(daemon, "m")["plan"]["estimate"]
    berth.configure("models:\n  m:\n    preload: true\n")
    wait_until(lambda: fit(daemon, "m") and "loaded m" in daemon.log)
    verdict = fit(daemon, "m")
    assert (verdict["plan"]["estimate"], planned(verdict)) == (False, 5 * MIB)


@pytest.mark.sanitized
def test_events_need_a_cadence_and_follow_it(berth):
    daemon = berth.serve()
    refusal = daemon.http.get("/berth/v1/events", params={"keys": "*"})
    assert (refusal.status_code, "must state its cadence" in refusal.text) == (400, True)
    with subscribe(daemon, keys="hardware/profile", cadence="on_artifact") as events:
        assert int(next(events)["hardware"]["memory"]["totalBytes"]) > 0
    with subscribe(daemon, cadence="periodic", interval_ms=10) as events:
        assert [next(events) for _ in range(3)] == [{}] * 3


def test_busy_models_divide_the_cores_and_get_them_back(berth):
    for name in "ab":
        berth.add_puppet(name, token_ms=600_000)
    cores = berth.json("hardware")["cpu"]["cores"]
    daemon = berth.serve()

    def limits():
        return [int(count) for count in re.findall(r"at most (\d+) threads", daemon.log)]

    with daemon.stream("a"):
        with daemon.stream("b"):
            wait_until(lambda: len(limits()) == 2)
            assert sum(limits()) == max(cores, 2)
        wait_until(lambda: limits()[2:] == [0])

"""One endpoint for several machines: names, sharing and placement."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import MODEL, user, wait_until
from small_gguf import write_model
from stand_in_gpu import GIB, Cards

pytestmark = pytest.mark.sanitized


def node_of(response):
    assert response.status_code == 200, response.text
    return response.headers["Berth-Node"]


def refusal(response, status):
    assert response.status_code == status, response.text
    return response.json()["error"]["message"]


def listed(machine):
    return {model["id"]: model for model in machine.daemon.http.get("/v1/models").json()["data"]}


def route(machine, model, messages):
    body = {
        "model": model,
        "generate": {"messages": [{"role": m["role"], "text": m["content"]} for m in messages]},
    }
    nodes = machine.daemon.http.post("/berth/v1/route", json=body).json()["nodes"]
    return {node["node"]: node for node in nodes}


def test_either_address_serves_every_model_of_both(grid):
    desk, laptop = grid.of("desk", "laptop")
    desk.add_real_model()
    laptop.add_puppet("counter")
    grid.start()
    for entry in (desk, laptop):
        assert set(listed(entry)) == {MODEL, "counter"}
        assert listed(entry)[MODEL]["context_length"] == 8192
        assert entry.daemon.http.get(f"/v1/models/{MODEL}").json()["id"] == MODEL
        reply = entry.daemon.chat(
            "smollm2-135m-instruct", "What is the capital of France?", temperature=0, max_tokens=12
        )
        assert "Paris" in reply.json()["choices"][0]["message"]["content"]
        assert (node_of(reply), reply.headers["Berth-Engine"]) == ("desk", "llamacpp")
        assert "on the CPU" in reply.headers["Berth-Degraded"]
        assert node_of(entry.daemon.chat("counter")) == "laptop"
    assert "the grid, on desk" in laptop("ls").stdout
    wait_until(
        lambda: any(MODEL in row and "desk" in row for row in laptop("ps").stdout.splitlines())
    )
    for command in ("stop", "fit"):
        assert "ask node 'laptop'" in desk(command, "counter", status=1).stderr
    assert "'nothing'" in refusal(laptop.daemon.chat("nothing"), 404)


def test_a_kind_that_a_plugin_brought_crosses_the_grid(grid):
    desk, laptop = grid.of("desk", "laptop")
    (desk.models / "tiny.words").write_text("hello\nworld\n")
    desk.start("--plugins", next(desk.build.rglob("spellcheck.so")))
    laptop.start()
    grid.await_meeting()
    request = {"model": "tiny", "kind": "spellcheck", "payload": "aGVsbG8gd3JvbGQ="}
    here, there = (machine.daemon.events(request) for machine in (desk, laptop))
    assert here == there and any("payload" in event for event in there)


def test_a_program_with_no_daemon_uses_the_grid_only_if_it_asks(grid):
    desk, laptop = grid.of("desk", "laptop")
    desk.add_puppet("counter")
    grid.start(machines=[desk])
    assert laptop("run", "counter", "Hi").stdout.startswith("0 1 2 ")
    assert "desk" in laptop("route", "counter").stdout
    assert "'berth serve' is not running here" in laptop("grid", "status").stdout
    laptop.program = laptop.build / "bin" / "example_chat"
    assert "no model is named" in laptop("counter", stdin="Hi\n", status=1).stderr
    assert laptop("counter", stdin="Hi\n", env={"BERTH_GRID": "1"}).stdout.startswith("0 1 2 ")
    assert [node["name"] for node in desk.status()["nodes"] if not node["problem"]] == ["desk"]


def test_a_cpu_is_shared_only_where_its_owner_says_so(grid):
    desk, laptop = grid.of("desk", "laptop")
    desk.add_puppet("theirs")
    laptop.add_puppet("private", parallel=1)
    laptop.add_puppet("chosen", parallel=2)
    desk.start()
    laptop.start("--device", "any", shares=False)
    grid.await_meeting()
    assert desk.nodes()["laptop"]["announcement"]["capabilities"] == []
    assert set(listed(desk)) == {"theirs"}
    assert "--share-cpu" in refusal(desk.daemon.chat("private"), 503)
    assert node_of(laptop.daemon.chat("theirs")) == "desk"
    assert node_of(laptop.daemon.chat("private")) == "laptop"

    laptop.configure("models:\n  chosen: {device: any}\n")
    wait_until(lambda: "chosen" in listed(desk))
    assert node_of(desk.daemon.chat("chosen")) == "laptop"
    assert desk.daemon.chat("private").status_code == 503


def test_a_gpu_that_passes_the_gate_goes_before_any_cpu(grid):
    laptop, desk = grid.of("laptop", "desk")
    for machine in (laptop, desk):
        write_model(machine.models / "m.gguf")
    del desk.env["BERTH_FORCE_RUNTIME"]
    cards = Cards(desk, 8 * GIB)
    laptop.start()
    desk.start(shares=False)
    grid.await_meeting()
    assert (
        node_of(laptop.daemon.chat("m", max_tokens=1, headers={"Berth-Node": "laptop"})) == "laptop"
    )
    reply = laptop.daemon.chat("m", max_tokens=1)
    assert (node_of(reply), reply.headers["Berth-Device"]) == ("desk", "cuda0")
    assert "Berth-Degraded" not in reply.headers
    offered = {c["engine"]: c for c in laptop.nodes()["desk"]["announcement"]["capabilities"]}
    assert list(offered) == ["llamacpp"]
    assert int(offered["llamacpp"]["freeGpuBytes"]) > 2 * GIB
    assert offered["llamacpp"]["latencyClass"] == "LATENCY_CLASS_FAST"

    desk("stop", "m")
    cards.leave(GIB // 4)
    wait_until(lambda: route(laptop, "m", user("Hi"))["desk"]["rejection"])
    assert node_of(laptop.daemon.chat("m", max_tokens=1)) == "laptop"


def test_different_files_under_one_name_are_never_mixed(grid):
    one, two, bare = grid.of("one", "two", "bare")
    one.add_puppet("m", parallel=1)
    two.add_puppet("m", parallel=2)
    two.add_puppet("copy of the first", parallel=1)
    grid.start()
    assert {node_of(two.daemon.chat("m")) for _ in range(5)} == {"two"}
    assert "does not have" in refusal(two.daemon.chat("m", headers={"Berth-Node": "one"}), 503)
    assert node_of(one.daemon.chat("m", headers={"Berth-Node": "two"})) == "two"
    assert "copy of the first" in two.daemon.loaded()

    message = refusal(bare.daemon.chat("m"), 400)
    choices = [name for name in listed(bare) if name.startswith("m@")]
    assert len(choices) == 2 and all(f"'{choice}'" in message for choice in choices)
    on_one = [bare.daemon.chat(choice, headers={"Berth-Node": "one"}) for choice in choices]
    assert sorted(reply.status_code for reply in on_one) == [200, 503]
    assert all(bare.daemon.chat(choice).is_success for choice in choices)
    assert bare.daemon.chat("m@0123456789ab").status_code == 404


def test_pins(grid):
    one, two = grid.of("one", "two")
    one.add_puppet("m")
    grid.start()
    assert "two: it does not have" in refusal(
        one.daemon.chat("m", headers={"Berth-Node": "two"}), 503
    )
    assert "'three' is not known" in refusal(
        two.daemon.chat("m", headers={"Berth-Node": "three"}), 503
    )
    assert "pinned engine" in refusal(two.daemon.chat("m", headers={"Berth-Engine": "other"}), 503)
    for pin in ({"Berth-Node": "two"}, {"Berth-Node": "three"}, {"Berth-Engine": "other"}):
        assert node_of(two.daemon.chat("m", headers=pin | {"Berth-Fallback": "allow"})) == "one"


def test_a_burst_spreads(grid):
    entry, *workers = grid.of("entry", "a", "b", "c")
    for machine in workers:
        machine.add_pacer("m", step_us=20_000, stream_us=10_000, parallel=4)
    grid.start()
    with ThreadPoolExecutor(12) as pool:
        nodes = Counter(
            pool.map(lambda i: node_of(entry.daemon.chat("m", f"{i}", max_tokens=30)), range(12))
        )
    assert set(nodes) == {"a", "b", "c"} and max(nodes.values()) <= 6


def test_the_quicker_node_is_found_by_measuring(grid):
    slow, quick = grid.of("slow", "quick")
    for machine, speed in ((slow, "1"), (quick, "10")):
        machine.add_pacer("m", step_us=30_000)
        machine.start(env={"PACER_SPEED": speed})
    grid.await_meeting()
    nodes = [node_of(slow.daemon.chat("m", f"{i}", max_tokens=10)) for i in range(8)]
    assert nodes[-4:] == ["quick"] * 4
    table = slow("route", "m").stdout
    assert "*  quick  fast" in table and "decode" in table


def test_a_conversation_goes_where_it_is_cached_and_only_for_its_own_key(grid):
    entry, *holders = grid.of("entry", "a", "b")
    for machine in holders:
        machine.add_real_model()
    alice, bob = (entry("key", "add", name).stdout.strip() for name in ("alice", "bob"))
    for machine in grid.machines:
        machine.start("--threads", "1", key=alice)
    grid.await_meeting()
    for name in ("a", "b"):
        messages = user(f"{name} " + "Tell me about the sea. " * 100)
        reply = entry.daemon.chat(
            MODEL, messages=messages, max_tokens=4, headers={"Berth-Node": name}
        )
        messages += [reply.json()["choices"][0]["message"], *user("Go on.")]
        shares = {
            n: v["prediction"]["cachedShare"]
            for n, v in route(entry, MODEL, messages).items()
            if n != "entry"
        }
        assert shares.pop(name) > 0.95 and set(shares.values()) == {0}
        reply = entry.daemon.chat(
            MODEL, messages=messages, max_tokens=1, headers={"Berth-Node": name}
        )
        assert reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"] > 500
    headers = {"Berth-Node": "b", "Authorization": f"Bearer {bob}"}
    reply = entry.daemon.chat(MODEL, messages=messages, max_tokens=1, headers=headers)
    assert reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"] == 0

    holders[1]("stop", MODEL)
    wait_until(lambda: route(entry, MODEL, messages)["b"]["prediction"]["cachedShare"] == 0)


def test_the_grid_learns_of_the_prompts_that_a_load_finds_saved(grid):
    entry, holder = grid.of("entry", "holder")
    write_model(holder.models / "m.gguf")
    for machine in grid.machines:
        machine.start("--threads", "1")
    grid.await_meeting()
    messages = user("word " * 200)
    assert entry.daemon.chat("m", messages=messages, max_tokens=1).status_code == 200

    def share():
        return route(entry, "m", messages)["holder"]["prediction"]["cachedShare"]

    holder("stop", "m")
    wait_until(lambda: share() == 0)
    entry.daemon.chat("m", "Another matter", max_tokens=1)
    wait_until(lambda: share() > 0.5)


def test_each_turn_follows_its_conversation(grid):
    entry, *holders = grid.of("entry", "a", "b")
    for machine in holders:
        machine.add_pacer("m", step_us=2000, prefill_us=100)
    grid.start()
    for number, name in enumerate("abba"):
        messages = user(f"{number} " + "word " * 4000)
        entry.daemon.chat("m", messages=messages, max_tokens=5, headers={"Berth-Node": name})
        for _ in range(3):
            messages += [{"role": "assistant", "content": "Yes."}, *user("Go on.")]
            assert node_of(entry.daemon.chat("m", messages=messages, max_tokens=5)) == name


def test_a_prompt_too_long_for_one_node_goes_to_one_with_more_context(grid):
    small, large = grid.of("small", "large")
    for machine, context in ((small, 256), (large, 1024)):
        write_model(machine.models / "m.gguf")
        machine.start("--context", context)
    grid.await_meeting()
    headers = {"Berth-Node": "small", "Berth-Fallback": "allow"}
    assert node_of(small.daemon.chat("m", "x" * 500, max_tokens=1, headers=headers)) == "large"
    reply = small.daemon.chat("m", "x" * 2000, max_tokens=1)
    assert "maximum context length" in refusal(reply, 400)
    assert reply.json()["error"]["code"] == "context_length_exceeded"


def test_a_large_request_crosses_whole(grid):
    entry, holder = grid.of("entry", "holder")
    holder.add_pacer("m", context=16_000_000)
    grid.start()
    reply = entry.daemon.chat("m", "é" * 10_000_000, max_tokens=1).json()
    assert reply["usage"] == holder.daemon.chat("m", "é" * 10_000_000, max_tokens=1).json()[
        "usage"
    ] | {"prompt_tokens_details": {"cached_tokens": 0}}


def test_a_node_keeps_its_name_until_it_restarts(grid):
    desk = grid.add("desk")
    desk.add_puppet("m")
    grid.start()
    desk.configure("name: renamed\n")
    assert node_of(desk.daemon.chat("m")) == "desk"
    assert node_of(desk.daemon.chat("m", headers={"Berth-Node": "desk"})) == "desk"

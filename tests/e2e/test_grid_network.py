"""The grid on a network of namespaces: how nodes find each other, and partitions, delay and narrow
links."""

import contextlib
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pacer
import pytest
from harness import MODEL, sse, wait_until
from lan import LanGrid
from network import Network

HASTY = ("--peer-timeout-seconds", 1)
NOWHERE = "127.0.0.1:9"


@pytest.fixture
def lan(tmp_path):
    """Makes a grid on a new network, or on the one given."""
    folders = (tmp_path / f"grid {number}" for number in itertools.count())
    with contextlib.ExitStack() as stack:

        def make(network=None, **options):
            network = network or stack.enter_context(contextlib.closing(Network(**options)))
            (folder := next(folders)).mkdir()
            return stack.enter_context(contextlib.closing(LanGrid(folder, network)))

        yield make


def join(grid, name, *invite_options, status=0):
    machine = grid.add_outsider(name)
    token = grid.machines[0]("grid", "invite", name, *invite_options).stdout
    return machine, machine("grid", "join", token.strip(), status=status)


def with_pacer(machines, **script):
    for machine in machines:
        machine.add_pacer("p", **script)


def served_by(entry, model="p", **options):
    response = entry.daemon.chat(model, max_tokens=2, **options)
    assert response.status_code == 200, response.text
    return response.headers["Berth-Node"]


def prefer(machine):
    return {"Berth-Node": machine.name, "Berth-Fallback": "allow"}


def is_away(machine, other):
    return machine.nodes()[other.name]["problem"] == "away"


def holds(condition, seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert condition()
        time.sleep(0.05)


@contextlib.contextmanager
def generating(entry, model, prompt, count, first_choice):
    """The stream's events, as they come."""
    generate = {"prompts": [{"text": prompt}], "maxTokens": count, "ignoreEos": True}
    generate["sampling"] = {"seed": "7", "temperature": 0}
    routing = {"node": first_choice.name, "allowFallback": True}
    request = {"model": model, "generate": generate, "routing": routing}
    with entry.daemon.http.stream("POST", "/berth/v1/streams", json=request) as response:
        assert response.status_code == 200, response.read()
        yield sse(response)


def take_tokens(events, count):
    taken = []
    while sum("delta" in event for event in taken) < count:
        taken.append(next(events))
    return taken


def check_whole(events, began_on, ended_on):
    """Returns the text."""
    assert [int(event["number"]) for event in events] == list(range(1, len(events) + 1))
    assert events[0]["placed"]["node"] == began_on.name
    assert events[-1].get("done", {}).get("placement", {}).get("node") == ended_on.name, events[-1]
    return "".join(event["delta"]["text"] for event in events if "delta" in event)


def running(machine):
    return sum(model["running"] for model in machine.daemon.loaded().values())


def test_first_use_needs_no_address_and_no_flag_but_share_cpu(lan):
    grid = lan()
    desk = grid.add_outsider("desk")
    desk.add_real_model()
    desk("grid", "init")
    laptop, _ = join(grid, "laptop")
    laptop.serve(bare=True)
    desk.serve("--share-cpu", bare=True)
    grid.await_meeting()
    answer = laptop.daemon.chat(MODEL, "What is the capital of France?", temperature=0)
    assert answer.headers["Berth-Node"] == "desk"
    assert "Paris" in answer.json()["choices"][0]["message"]["content"]
    assert [node["name"] for node in laptop.json("grid", "status")["nodes"]] == ["laptop", "desk"]


def test_multicast_finds_a_node_whose_token_has_no_usable_address(lan):
    grid = lan()
    a = grid.add("a")
    with_pacer([a])
    a.start()
    b, _ = join(grid, "b", "--address", NOWHERE)
    b.start()
    grid.await_meeting()
    assert served_by(b) == "a"


def test_without_multicast_nodes_join_by_address_and_meet_by_gossip(lan):
    grid = lan(multicast=False)
    a, b, c = grid.of("a", "b", "c")
    lost, _ = join(grid, "lost", "--address", NOWHERE)
    with_pacer([c])
    lost.start()
    grid.start(machines=[a, b, c])
    assert served_by(b) == "c"
    assert a.nodes()["lost"]["problem"] == "not seen yet"


def test_peers_are_remembered_over_a_restart_with_the_first_node_down(lan):
    grid = lan(multicast=False)
    _, b, c = grid.of("a", "b", "c")
    with_pacer([c])
    grid.start()
    for machine in grid.machines:
        machine.daemon.stop()
    grid.start(machines=[b, c])
    assert served_by(b) == "c"


def test_tailscale_finds_a_member_whose_address_changed(lan):
    grid = lan(multicast=False, subnet="100.64.0")
    desk, laptop = grid.of("desk", "laptop")
    with_pacer([desk])
    grid.start(*HASTY)
    desk.daemon.stop()
    # Both move, so that neither's memory of the other is of any use.
    grid.network.move(desk.host, "100.64.0.101")
    grid.network.move(laptop.host, "100.64.0.102")
    desk.start(*HASTY)
    holds(lambda: not laptop.sees(desk), 1)
    laptop.tailscale.show(laptop.host, desk.host)
    grid.await_meeting()
    assert served_by(laptop) == "desk"
    assert laptop.nodes()["desk"]["addresses"] == ["100.64.0.101:7712"]


def test_no_discovery_means_no_multicast_and_no_tailscale(lan):
    grid = lan()
    a = grid.add("a")
    b, _ = join(grid, "b", "--address", NOWHERE)
    a.tailscale.show(a.host, b.host)
    a.start("--no-discovery")
    b.start()
    holds(lambda: not a.sees(b), 2)
    assert (a.host.multicasts_sent(), a.tailscale.was_run()) == (0, False)
    assert a.host.listening() == {"tcp 127.0.0.1:7711", "tcp 0.0.0.0:7712"}
    assert b.host.multicasts_sent() > 0
    assert b.tailscale.was_run()


def test_another_grid_on_the_same_lan_sees_and_runs_nothing(lan):
    ours = lan()
    theirs = lan(ours.network)
    a, _ = ours.of("a", "b")
    x = theirs.add("x")
    with_pacer([a])
    ours.start()
    # Besides what multicast tells it, y has a wrong address, where a node of ours listens.
    a.daemon.stop()
    y, _ = join(theirs, "y", "--address", a.address)
    a.start()
    theirs.start()
    ours.await_meeting()
    holds(lambda: (set(a.nodes()), set(y.nodes())) == ({"a", "b"}, {"x", "y"}), 1)
    for stranger in (x, y):
        assert stranger.daemon.http.get("/v1/models").json()["data"] == []
        assert stranger.daemon.chat("p").status_code == 404
    assert a.daemon.loaded() == {}


def test_with_no_grid_nothing_listens_for_one(lan):
    alone = lan().add_outsider("alone")
    alone.start()
    holds(lambda: alone.host.listening() == {"tcp 127.0.0.1:7711"}, 1)
    assert (alone.host.multicasts_sent(), alone.tailscale.was_run()) == (0, False)


def test_joining_through_a_silent_host_is_refused_as_unreachable(lan):
    grid = lan()
    a = grid.add("a")
    b = grid.add_outsider("b")
    a.start()
    token = grid.invite("b")
    grid.network.cut(a.host)
    refusal = b("grid", "join", "-", stdin=token, status=1).stderr
    assert "unreachable" in refusal
    assert a.address in refusal
    grid.network.heal(a.host)
    b("grid", "join", "-", stdin=token)


def test_a_stream_outlives_a_partition_and_the_node_comes_back(lan):
    grid = lan()
    a, b, c = grid.of("a", "b", "c")
    with_pacer([b, c], step_us=10_000)
    grid.start(*HASTY)
    with generating(a, "p", "Endless", 30_000, b) as events:
        seen = take_tokens(events, 5)
        grid.network.cut(b.host)
        # It would run for five minutes, so only a cancel ends it in time.
        wait_until(lambda: running(b) == 0)
        wait_until(lambda: running(c) == 1)
        seen += take_tokens(events, 300)
    assert [event["delta"]["token"] for event in seen if "delta" in event] == pacer.tokens(
        "Endless", 7, 305
    )
    assert served_by(a) == "c"
    assert served_by(b) == "b"
    grid.network.heal(b.host)
    grid.await_meeting()
    assert served_by(a, headers={"Berth-Node": "b"}) == "b"


def test_losing_some_nodes_does_not_disturb_the_links_between_the_rest(lan):
    grid = lan()
    a, b, *lost = grid.of("a", "b", "c", "d", "e")
    with_pacer([b], step_us=10_000)
    grid.start("--peer-timeout-seconds", 2)
    with generating(a, "p", "Steady", 600, b) as events:
        seen = take_tokens(events, 5)
        for machine in lost:
            grid.network.cut(machine.host)
        seen += events
    assert all(is_away(a, machine) for machine in lost)
    assert check_whole(seen, b, b) == pacer.answer("Steady", 7, 600)
    assert sum("placed" in event for event in seen) == 1


def test_a_gap_in_the_entry_nodes_own_network_does_not_use_up_a_requests_moves(lan):
    grid = lan()
    a, *others = grid.of("a", "b", "c", "d", "e", "f")
    with_pacer(others)
    grid.start("--peer-timeout-seconds", 3)
    with ThreadPoolExecutor() as pool:
        # The links die one by one, and the request tries each next one.
        for machine in others:
            grid.network.cut(a.host, machine.host)
            time.sleep(0.2)
        answers = [pool.submit(served_by, a, headers=prefer(machine)) for machine in others]
        wait_until(lambda: all(is_away(a, machine) for machine in others))
        grid.network.heal(a.host)
        assert all(answer.result() for answer in answers)


def test_a_node_that_wakes_does_not_refuse_what_it_is_about_to_find_again(lan):
    grid = lan()
    a, b = grid.of("a", "b")
    with_pacer([b])
    grid.start(*HASTY)
    a.freeze()
    wait_until(lambda: is_away(b, a))
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(served_by, a)
        time.sleep(0.5)
        a.thaw()
        assert answer.result() == "b"


def test_the_real_model_counts_on_through_a_partition(lan):
    grid = lan()
    a, b, c = grid.of("a", "b", "c")
    for machine in (b, c):
        machine.add_real_model()
    grid.start("--peer-timeout-seconds", 2, "--threads", 1)
    start = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10,"
    with generating(a, MODEL, start, 80, b) as events:
        seen = take_tokens(events, 5)
        grid.network.cut(b.host)
        seen += events
    assert start + check_whole(seen, b, c) == ", ".join(map(str, range(1, 31))) + ","


def test_hearsay_does_not_revive_a_node_that_only_others_can_reach(lan):
    grid = lan(multicast=False)
    a, b, c = grid.of("a", "b", "c")
    with_pacer([c])
    grid.start(*HASTY)
    grid.network.cut(b.host, c.host)
    wait_until(lambda: is_away(b, c) and is_away(c, b))
    holds(lambda: is_away(b, c) and is_away(c, b), 2)
    wait_until(lambda: a.sees(c) and b.sees(a))
    assert served_by(a) == "c"
    refusal = b.daemon.chat("p")
    assert refusal.status_code == 503
    assert "away" in refusal.json()["error"]["message"]
    # Their tokens named only a, and now it cannot introduce them again.
    a.daemon.stop()
    grid.network.heal(b.host, c.host)
    grid.await_meeting([b, c])
    assert served_by(b) == "c"


def test_latency_is_measured_and_a_far_node_is_the_last_choice(lan):
    grid = lan(multicast=False)
    a, near, far = grid.of("a", "near", "far")
    twin = grid.add("twin", host=a.host)
    grid.network.delay(a.host, far.host, 0.1)
    with_pacer([near, far], step_us=1000)
    grid.start(machines=[a, near, far])
    twin.start("--grid-listen", "0.0.0.0:7713", listen="127.0.0.1:7710")
    grid.await_meeting()

    def classes():
        return {
            name: node["latencyClass"].removeprefix("LATENCY_CLASS_")
            for name, node in a.nodes().items()
        }

    wait_until(lambda: classes() == {"a": "LOCAL", "twin": "FAST", "near": "MESH", "far": "WAN"})
    assert a.nodes()["far"]["roundTripSeconds"] >= 0.2
    for machine in (near, far):
        assert served_by(a, headers={"Berth-Node": machine.name}) == machine.name
    assert [served_by(a, text=f"Question {number}") for number in range(8)] == ["near"] * 8
    near.daemon.stop()
    assert served_by(a) == "far"


def test_a_large_upload_on_a_narrow_link_does_not_stall_another_stream(lan):
    grid = lan()
    a, b = grid.of("a", "b")
    with_pacer([b], step_us=10_000, context=1 << 20, chunk_tokens=1 << 20)
    grid.start()
    grid.network.limit(a.host, b.host, 1_000_000)
    with generating(a, "p", "Steady", 30_000, b) as events, ThreadPoolExecutor() as pool:
        seen = take_tokens(events, 5)
        large = pool.submit(a.daemon.chat, "p", "x" * 4_000_000, max_tokens=1)
        wait_until(lambda: a.nodes()["b"]["streamsSent"] == 2)
        # A request goes the upload's way, and so does the credit that a long stream lives on.
        assert served_by(a) == "b"
        seen += take_tokens(events, 100)
        assert not large.done()
        assert large.result().json()["usage"]["prompt_tokens"] > 1_000_000
    assert [event["delta"]["token"] for event in seen if "delta" in event] == pacer.tokens(
        "Steady", 7, 105
    )

"""What a hop adds to a request: the grid's, with mutual TLS, and llama-server's plain router's."""

import json
import random
import time
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from statistics import median

from bench import client, nodes, report
from bench.servers import MODEL_NAME, Setup, running, wait_until

CONTEXT = 8192
PROMPTS = {"Small": 16, "Large": 8000}
"""In bytes, each of which is a token. A repeated prompt is cached, so the engine does little."""
REQUESTS_IN_A_ROUND = 100


@dataclass(frozen=True)
class Way:
    connection: HTTPConnection
    headers: dict[str, str]

    def time(self, body: bytes) -> float:
        """A server that has closed the connection costs a new one, which is not timed."""
        if not self.connection.sock:
            self.connection.connect()
        start = time.perf_counter()
        self.connection.request("POST", "/v1/completions", body, self.headers)
        response = self.connection.getresponse()
        content = response.read()
        seconds = time.perf_counter() - start
        if response.status != 200:
            raise RuntimeError(content.decode())
        return seconds

    def answers(self) -> bool:
        with suppress(RuntimeError):
            return self.time(_body(1)) > 0
        return False


def _way(port: int, node: str = "") -> Way:
    headers = {"Content-Type": "application/json"} | ({"Berth-Node": node} if node else {})
    return Way(HTTPConnection("127.0.0.1", port, timeout=600), headers)


def _child_port(router: int) -> int:
    (model,) = client.get(router, "/models")["data"]
    arguments = model["status"]["args"]
    return int(arguments[arguments.index("--port") + 1])


def _body(prompt_bytes: int) -> bytes:
    prompt = "a" * prompt_bytes
    fields = {"model": MODEL_NAME, "prompt": prompt, "max_tokens": 1, "temperature": 0}
    return json.dumps(fields).encode()


def _medians(ways: dict[str, Way], body: bytes, count: int) -> dict[str, float]:
    """In microseconds."""
    rng = random.Random(1)
    times = defaultdict(list)
    for _ in range(count):
        for name in rng.sample(list(ways), k=len(ways)):
            times[name].append(ways[name].time(body))
    return {name: 1e6 * median(seconds) for name, seconds in times.items()}


def run(setup: Setup, rounds: int) -> None:
    setup = setup.with_small_model("hop")
    flags = ["--models", setup.models, "--threads", 1, "--context", CONTEXT]
    rows = []
    with (
        nodes.serving(setup.scratch, [nodes.Node()] * 2, flags, in_grid=True) as (entry, peer),
        running("llama-server router", setup, "--threads", 1, "--ctx-size", CONTEXT) as router,
    ):
        ways = {"peer": _way(peer.port, peer.name), "entry": _way(entry.port, peer.name)}
        ways["router"] = _way(router.port)
        wait_until(ways["router"].answers, lambda: "the router did not load the model")
        ways["child"] = _way(_child_port(router.port))
        for name, size in PROMPTS.items():
            for way in ways.values():
                with closing(way.connection):
                    way.time(_body(size))
            us = _medians(ways, _body(size), rounds * REQUESTS_IN_A_ROUND)
            ours, theirs = us["entry"] - us["peer"], us["router"] - us["child"]
            figures = (f"{value:.0f}" for value in (us["peer"], ours, us["child"], theirs))
            verdict = report.target("the router's", ours <= theirs)
            rows.append([f"{name}: {size:,} bytes of prompt", *figures, verdict])
    headings = ["Berth", "Its grid hop adds", "llama-server", "Its router adds"]
    report.table(["One token, µs", *headings, "Target"], rows)

"""Requests a second through HTTP, a router and a worker, where the engine costs nothing.

llama-server has no such engine. So its router is timed on /tokenize, which reaches the child but
not the engine, and both servers are timed on one token of a tiny model.
"""

import json
import random
import resource
import subprocess
from dataclasses import replace

from bench.grid import PACER
from bench.servers import MODEL_NAME, PEERS, Server, running
from bench.work.contest import BERTH, Contender, Contest, Sample
from bench.work.results import Goal, publish

NO_OP = "no-op"
CONNECTIONS = (4, 32)
SECONDS = 2
RATE = "Requests/s"
SCRIPT = """
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.body = [[%s]]
function done(run)
    local e = run.errors
    print(run.requests, run.duration, e.connect + e.read + e.write + e.status + e.timeout)
end
"""


def _load(
    contest: Contest, server: Server, path: str, body: dict[str, object], connections: int
) -> Sample:
    script = contest.setup.scratch / "request.lua"
    script.write_text(SCRIPT % json.dumps(body))
    options = ["-t1", f"-c{connections}", f"-d{max(1, round(SECONDS * contest.scale))}"]
    command = [PEERS / "bin" / "wrk", *options, "-s", script]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.check_output([*map(str, command), f"http://127.0.0.1:{server.port}{path}"])
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    count, microseconds, errors = map(int, output.splitlines()[-1].split())
    seconds = microseconds / 1e6
    used = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {
        RATE: (count - errors) / seconds,
        "Connections": connections,
        "Errors": errors,
        "Load generator, cores": used / seconds,
    }


def run(contest: Contest) -> None:
    setup = replace(contest.setup.with_small_model("requests"), thread_limit=1)
    contest = replace(contest, setup=setup)
    (setup.models / f"{NO_OP}.pacer").write_text("parallel 32\n")
    completion = {"model": MODEL_NAME, "prompt": "the sea", "max_tokens": 1, "temperature": 0}
    berth = replace(BERTH, flags=("--plugins", PACER, "--context", 4096))
    router = Contender("llama-server router, tiny model", "llama-server router", ("-c", 4096))
    tokenizer = replace(router, name="llama-server router, /tokenize")
    requests: list[tuple[Contender, str, dict[str, object]]] = [
        (berth, "/v1/completions", completion | {"model": NO_OP}),
        (tokenizer, "/tokenize", {"model": MODEL_NAME, "content": "the sea"}),
        (replace(berth, name="Berth, tiny model"), "/v1/completions", completion),
        (router, "/v1/completions", completion),
    ]

    def measure(contender: Contender, rng: random.Random) -> Sample:
        path, body = next((path, body) for who, path, body in requests if who is contender)
        with running(contender.program, setup, *contender.flags) as server:
            _load(contest, server, path, body, 1)  # Loads the model.
            # Each at the number of connections that suits it.
            loads = [_load(contest, server, path, body, count) for count in CONNECTIONS]
        return max(loads, key=lambda load: load[RATE])

    samples = contest.interleave([contender for contender, _, _ in requests], measure)
    publish(contest, "A no-op engine", samples, [Goal(RATE, [tokenizer], 5), Goal(RATE, [router])])

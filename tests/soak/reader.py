"""A client that asks for one stream after another, and checks every event of each."""

import random
import time
from collections import Counter

import httpx
import pacer
from harness import sse

HANG_SECONDS = 30


def explain(error, placements):
    """Which row of the failure contract ended the stream. Anything else fails the soak."""
    code = error["code"].lower().removeprefix("error_code_")
    if code in ("node_lost", "worker_died", "shutting_down") and "cannot go on" in error["message"]:
        return "error: no node left"
    if code in ("node_lost", "worker_died") and "moved twice" in error["message"]:
        # A node that is lost before it answers counts too.
        return f"error: third crash, after {min(placements, 3)} placements"
    if code in ("no_route", "model_not_found") and not placements:
        return "refused: no node in reach"
    raise AssertionError(f"{error} after {placements} placements")


class Reader:
    def __init__(self, victims, seed):
        self.victims = {victim.name: victim for victim in victims}
        self.chance = random.Random(seed)
        self.http = httpx.Client(timeout=HANG_SECONDS, trust_env=False)
        self.outcomes = Counter()
        self.counts = Counter()
        self.longest_pause = 0

    def run(self, until):
        with self.http:
            while not until.is_set():
                entry = self.chance.choice(list(self.victims.values()))
                if outcome := self.ask(entry):
                    self.outcomes[outcome] += 1
                if outcome and not outcome.startswith("done"):
                    time.sleep(0.1)

    def ask(self, entry):
        stops = entry.stops.copy()
        if entry.is_down:
            return None
        prompt, count = f"Story {self.chance.random()}", self.chance.randint(10, 80)
        # A node would keep most work for itself. Half of the requests are sent away.
        wish = self.chance.choice([name for name, node in self.victims.items() if node.serves])
        routing = {"node": wish, "allowFallback": True} if self.chance.random() < 0.5 else {}
        generate = {"prompts": [{"text": prompt}], "maxTokens": count}
        request = {"model": "p", "generate": generate, "routing": routing}
        url = f"{entry.machine.daemon.url}/berth/v1/streams"
        has_begun = False
        try:
            with self.http.stream("POST", url, json=request) as response:
                if response.status_code == 200:
                    has_begun = True
                    return self.read(entry, sse(response), prompt, count)
                response.read()
                error = response.json()["error"]
                if error["code"] == "shutting_down" and entry.stops != stops:
                    return "refused: entry node stopping"
                return explain(error, 0)
        except (httpx.NetworkError, httpx.RemoteProtocolError):
            if entry.stops["kill"] > stops["kill"]:
                return "cut off: entry node killed"
            if entry.stops != stops and not has_begun:
                return "refused: entry node stopping"
            raise
        finally:
            self.be_at()

    def be_at(self, *victims):
        for victim in self.victims.values():
            (victim.streams.add if victim in victims else victim.streams.discard)(self)

    def read(self, entry, events, prompt, count):
        expected, received, placements, moves = None, 0, 0, 0
        last, heard = {}, time.monotonic()
        for number, event in enumerate(events, 1):
            self.longest_pause = max(self.longest_pause, time.monotonic() - heard)
            heard = time.monotonic()
            assert int(event["number"]) == number
            assert not last.keys() & {"done", "error"}, event
            last = event
            if "placed" in event:
                placements += 1
                moves += received > 0
                self.be_at(entry, self.victims[event["placed"]["node"]])
            elif "started" in event:
                # The engine chooses the seed, so a move must carry that too.
                assert expected is None
                expected = pacer.tokens(prompt, int(event["started"]["seed"]), count)
            elif "delta" in event:
                delta, token = event["delta"], expected[received]
                assert (delta.get("token", 0), delta["text"]) == (token, pacer.spell(token))
                received += 1
                self.counts["tokens"] += 1
        self.counts["moves in mid-answer"] += moves
        if "error" in last:
            return explain(last["error"], placements)
        assert "done" in last
        assert received == count == last["done"]["usage"]["completionTokens"]
        return "done after a move" if placements > 1 else "done"

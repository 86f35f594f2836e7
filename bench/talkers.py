"""Plays a workload against an endpoint, with a thread for each conversation."""

import random
import re
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from bench import client
from bench.balancers import CONVERSATION_HEADER
from bench.servers import MODEL_NAME
from bench.workload import SYSTEM_TOKENS, Conversation, Turn, Workload

HASTE = 3
"""The run is this many times faster than the hardware that it stands for."""
TOKEN_BYTES = 4
PRIMING_AT_ONCE = 32
DOZE = 0.02


@dataclass(frozen=True)
class Outcome:
    """Times are the hardware's. A turn that failed took for ever."""

    sent: float
    first_token: float = float("inf")
    whole: float = float("inf")
    prompt_tokens: int = 0
    cached_tokens: int = 0
    answer_tokens: int = 0
    error: str = ""


def _message(role: str, rng: random.Random, tokens: int) -> dict[str, str]:
    return {"role": role, "content": rng.randbytes(tokens * TOKEN_BYTES // 2).hex()}


class Talker:
    def __init__(self, conversation: Conversation, port: int) -> None:
        self.conversation = conversation
        self.port = port
        self.rng = random.Random(conversation.seed)
        self.messages = [_message("system", random.Random(0), SYSTEM_TOKENS)]

    def _say(self, turn: Turn, now: float) -> Outcome:
        self.messages.append(_message("user", self.rng, turn.question_tokens))
        body = {"model": MODEL_NAME, "messages": self.messages, "seed": 1, "stream": True}
        body |= {"max_tokens": turn.answer_tokens, "stream_options": {"include_usage": True}}
        headers = {CONVERSATION_HEADER: str(self.conversation.seed)}
        try:
            reply = client.stream(
                self.port, "/v1/chat/completions", body, b'"content":" ', headers, DOZE
            )
        except (OSError, RuntimeError) as error:
            return Outcome(now, error=str(error))
        answer = b"".join(re.findall(rb'"content":"([^"]*)"', reply.body)).decode()
        self.messages.append({"role": "assistant", "content": answer})
        usage = reply.last_message.get("usage")
        if not usage or len(answer) != turn.answer_tokens * TOKEN_BYTES:
            return Outcome(now, error=str(reply.last_message))
        counts = usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]
        return Outcome(
            now, reply.first_token * HASTE, reply.end * HASTE, *counts, turn.answer_tokens
        )

    def prime(self) -> None:
        """Sends the last turn from before the start, so that some node has the conversation."""
        *earlier, last = self.conversation.turns[: self.conversation.past]
        for turn in earlier:
            self.messages.append(_message("user", self.rng, turn.question_tokens))
            self.messages.append(_message("assistant", self.rng, turn.answer_tokens))
        if error := self._say(last, 0).error:
            raise RuntimeError(error)

    def talk(self, start: float, end: float) -> list[Outcome]:
        def now() -> float:
            return (time.perf_counter() - start) * HASTE

        outcomes: list[Outcome] = []
        for turn in self.conversation.turns[self.conversation.past :]:
            due = now() + turn.thinking if outcomes else turn.due
            if due >= end:
                break
            time.sleep(max(due - now(), 0) / HASTE)
            outcomes.append(self._say(turn, now()))
        return outcomes


def play(workload: Workload, ports: Sequence[int]) -> list[Outcome]:
    """Every turn but those that prime the caches. The conversations take the ports in turn."""
    talkers = [Talker(c, ports[i % len(ports)]) for i, c in enumerate(workload.conversations)]
    with ThreadPoolExecutor(PRIMING_AT_ONCE) as pool:
        list(pool.map(Talker.prime, (talker for talker in talkers if talker.conversation.past)))
    start = time.perf_counter()
    with ThreadPoolExecutor(len(talkers)) as pool:
        talks = pool.map(lambda talker: talker.talk(start, workload.end), talkers)
        return [outcome for talk in talks for outcome in talk]

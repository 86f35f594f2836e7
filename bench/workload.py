"""Seeded multi-turn conversations, and the hardware that they are sized for.

Times here are those of the real hardware, in seconds."""

import math
import random
from dataclasses import dataclass
from itertools import pairwise

# A node of speed 1. At speed 4 this is an H100 with an 8B model at 4 bits: 250 tokens/s for one
# stream, and 10,000 tokens/s of prefill.
STEP = 14.4e-3
STREAM = 1.6e-3
PREFILL = 0.4e-3
PARALLEL = 8

SYSTEM_TOKENS = 500
OPENING_TOKENS = (2000, 4000)
MOST_TOKENS = 16000
MEAN_QUESTION_TOKENS = 400
MEAN_ANSWER_TOKENS = 200
MEAN_THINKING = 6.0
USUAL_TURN = 2.5
"""Used only to tell which conversations are under way at the start, and how large they are."""
LONGEST_CONVERSATION = 400.0


@dataclass(frozen=True)
class Turn:
    thinking: float
    """Between the end of the answer before and this turn."""
    question_tokens: int
    answer_tokens: int
    due: float
    """When it would be sent if every turn took USUAL_TURN."""

    @property
    def work(self) -> float:
        """The least time that it takes from a node of speed 1: the history is cached, and every
        step is shared by as many streams as the node runs."""
        return self.question_tokens * PREFILL + self.answer_tokens * (STEP / PARALLEL + STREAM)


@dataclass(frozen=True)
class Conversation:
    seed: int
    turns: list[Turn]

    @property
    def past(self) -> int:
        """The turns from before the start."""
        return sum(turn.due < 0 for turn in self.turns)

    def tokens_at(self, time: float) -> int:
        """0 unless it is live."""
        if not self.turns[0].due <= time < self.turns[-1].due + USUAL_TURN:
            return 0
        sent = (turn for turn in self.turns if turn.due <= time)
        return SYSTEM_TOKENS + sum(turn.question_tokens + turn.answer_tokens for turn in sent)


@dataclass(frozen=True)
class Workload:
    conversations: list[Conversation]
    warm_up: float
    end: float

    @property
    def live_tokens(self) -> int:
        """In all live conversations, on average."""
        times = range(int(self.warm_up), int(self.end))
        return sum(c.tokens_at(time) for c in self.conversations for time in times) // len(times)

    def work_between(self, start: float, end: float) -> float:
        return sum(t.work for c in self.conversations for t in c.turns if start <= t.due < end)


def _length(rng: random.Random, mean: float) -> int:
    """Log-normal: most are short, and a few are several times the mean."""
    spread = 0.8
    tokens = rng.lognormvariate(math.log(mean) - spread**2 / 2, spread)
    return round(min(max(tokens, 8), 8 * mean))


def _conversation(rng: random.Random, start: float) -> Conversation:
    size = rng.randint(*OPENING_TOKENS)
    last_size = rng.randint(size, MOST_TOKENS)
    turns = [Turn(0, size - SYSTEM_TOKENS, _length(rng, MEAN_ANSWER_TOKENS), start)]
    size += turns[0].answer_tokens
    while True:
        thinking = rng.expovariate(1 / MEAN_THINKING)
        question, answer = _length(rng, MEAN_QUESTION_TOKENS), _length(rng, MEAN_ANSWER_TOKENS)
        size += question + answer
        if size > last_size:
            return Conversation(rng.getrandbits(31), turns)
        turns.append(Turn(thinking, question, answer, turns[-1].due + USUAL_TURN + thinking))


def draw(seed: int, work_rate: float, warm_up: float, counted: float) -> Workload:
    """Conversations that begin at random, and ask for `work_rate` seconds of a speed-1 node in each
    second. A short run's own rate would be off by a tenth, so it draws until that is within 2% in
    each half of the counted time."""
    rng = random.Random(seed)
    samples = [_conversation(rng, 0) for _ in range(2000)]
    mean_work = sum(turn.work for sample in samples for turn in sample.turns) / len(samples)
    end = warm_up + counted
    while True:
        conversations = []
        time = -LONGEST_CONVERSATION
        while (time := time + rng.expovariate(work_rate / mean_work)) < end:
            conversations.append(_conversation(rng, time))
        workload = Workload([c for c in conversations if c.turns[-1].due >= 0], warm_up, end)
        halves = pairwise((warm_up, warm_up + counted / 2, end))
        rates = (workload.work_between(*half) / (counted / 2) for half in halves)
        if all(abs(rate / work_rate - 1) < 0.02 for rate in rates):
            return workload

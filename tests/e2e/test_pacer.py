"""The paced test engine, on which the grid's soak and benchmarks rely."""

import time
from concurrent.futures import ThreadPoolExecutor

import pacer
import pytest
from harness import plugin, user

pytestmark = pytest.mark.sanitized


def serve(berth, env=None, **script):
    berth.add_pacer("p", **script)
    return berth.serve("--plugins", plugin("pacer"), env=env)


def cached(daemon, messages):
    reply = daemon.chat("p", messages=messages, seed=1, max_tokens=10).json()
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_it_conforms(berth):
    checks = berth.json("engine", "check", plugin("pacer"), "--model", berth.add_pacer("p"))
    assert {check["outcome"] for check in checks} == {"pass"}


def test_its_answer_can_be_foretold_even_as_the_context_grows(berth):
    daemon = serve(berth)
    for count in (5, 10_000):
        reply = daemon.chat("p", "Hi", seed=7, max_tokens=count).json()
        assert reply["choices"][0]["message"]["content"] == pacer.answer(user("Hi"), 7, count)


def test_it_resumes_only_the_same_prompt(berth):
    daemon = serve(berth)
    tokens = pacer.tokens("One", 7, 9)

    def resume(prompt):
        resume = {"promptHash": str(pacer.prompt_hash("One")), "choices": [{"tokens": tokens[:4]}]}
        generate = {"prompts": [{"text": prompt}], "maxTokens": 9, "sampling": {"seed": "7"}}
        return daemon.events({"model": "p", "generate": generate | {"resume": resume}})

    events = resume("One")
    assert [event["delta"]["token"] for event in events if "delta" in event] == tokens[4:]
    assert "cannot resume" in resume("Two")[-1]["error"]["message"]


def test_its_cache_keeps_the_latest_turn_of_the_latest_conversations(berth):
    daemon = serve(berth, env={"PACER_CACHE_TOKENS": "2500"})
    a, b, c = (user(letter * 4000) for letter in "abc")
    assert [cached(daemon, a), cached(daemon, b)] == [0, 1]
    a += [{"role": "assistant", "content": pacer.answer(a, 1, 10)}, *user("More")]
    assert cached(daemon, a) == 1014
    assert cached(daemon, b) > 1000
    assert [cached(daemon, c), cached(daemon, a)] == [1, 1]


def test_streams_share_their_steps(berth):
    daemon = serve(berth, env={"PACER_SPEED": "2"}, step_us=40_000, prefill_us=200)
    daemon.chat("p", max_tokens=1)
    start = time.monotonic()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda letter: daemon.chat("p", letter * 4000, max_tokens=50), "abcd"))
    # 0.4 s of prefill and 1 s of decode; one after another they would take 4.4 s.
    assert 1.4 < time.monotonic() - start < 3.5

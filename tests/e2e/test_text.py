"""Stop strings, characters and templates, on the real engine with a model that says its lines."""

import math
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile

import pytest
import scripted_gguf
from harness import sse, user

pytestmark = pytest.mark.sanitized

EMOJI = "\U0001f600"
CHAINS = {
    "A": [b"ok E", b"ND", b"!", b"never"],
    "B": ["ok\u2581E".encode()],
    "C": [b"?\n", b"more"],
    "D": [b"hi", EMOJI.encode()[:2], EMOJI.encode()[2:], b"yo"],
    "E": [b"x\xff", b"\xe2\x82", b"y"],
}


@pytest.fixture(scope="module")
def daemon(shared_berth):
    scripted_gguf.write(shared_berth.models / "actor.gguf", CHAINS)
    scripted_gguf.write(shared_berth.models / "base.gguf", CHAINS, template=None)
    strict = "{{ raise_exception('Roles must alternate') }}"
    scripted_gguf.write(shared_berth.models / "strict.gguf", CHAINS, template=strict)
    return shared_berth.serve("--threads", "1")


def both_ways(daemon, cue, **fields):
    """The text and the finish reason, which streaming must not change."""
    choice = daemon.chat("actor", cue, **fields).json()["choices"][0]
    with daemon.stream("actor", cue, **fields) as response:
        response.read().decode("utf-8", errors="strict")
        chunks = [event["choices"][0] for event in sse(response) if event != "[DONE]"]
    assert "".join(chunk["delta"]["content"] for chunk in chunks) == choice["message"]["content"]
    assert chunks[-1]["finish_reason"] == choice["finish_reason"]
    return choice["message"]["content"], choice["finish_reason"]


@pytest.mark.parametrize(
    ("cue", "fields", "expected"),
    [
        ("A", {}, ("ok END!never", "stop")),
        ("A", {"stop": "END!"}, ("ok ", "stop")),
        ("B", {"stop": "END!"}, ("ok E", "stop")),
        ("C", {"stop": "\n"}, ("?", "stop")),
        ("A", {"stop": "END?"}, ("ok END!never", "stop")),
        ("A", {"stop": ["!", "ND!", ""]}, ("ok E", "stop")),
        ("A", {"stop": "END!", "max_tokens": 2}, ("ok END", "length")),
        ("A", {"stop": "END!", "max_tokens": 3}, ("ok ", "stop")),
        ("D", {}, (f"hi{EMOJI}yo", "stop")),
        ("D", {"max_tokens": 2}, ("hi", "length")),
        ("D", {"stop": EMOJI}, ("hi", "stop")),
        ("E", {}, ("x\ufffd\ufffdy", "stop")),
    ],
)
def test_text(daemon, cue, fields, expected):
    assert both_ways(daemon, cue, **fields) == expected


@pytest.mark.parametrize("sent", range(6))
def test_resuming_inside_a_character_or_a_stop_string(daemon, sent):
    generate = {"messages": [{"role": "user", "text": "D"}], "stop": ["yo!"]}
    events = daemon.events({"model": "actor", "generate": generate})
    deltas = [event["delta"] for event in events if "delta" in event]
    started = events[1]["started"]
    generate["sampling"] = {"seed": started["seed"]}
    generate["resume"] = {
        "promptHash": started["promptHash"],
        "choices": [{"tokens": [delta["token"] for delta in deltas[:sent]]}],
    }
    again = daemon.events({"model": "actor", "generate": generate})
    assert [event["delta"] for event in again if "delta" in event] == deltas[sent:]
    assert "done" in again[-1]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"top_k": 40}, [0.6, 0.3, 0.1]),
        ({"top_k": 0}, [0.6, 0.3, 0.1]),
        ({"top_k": 2}, [2 / 3, 1 / 3, 0]),
        ({"top_p": 0.85}, [2 / 3, 1 / 3, 0]),
        ({"min_p": 0.2}, [2 / 3, 1 / 3, 0]),
        ({"temperature": 0.5}, [36 / 46, 9 / 46, 1 / 46]),
    ],
)
def test_samples_follow_the_probabilities(daemon, options, expected):
    odds = {"x": 0.6, "y": 0.3, "z": 0.1}
    bias = {scripted_gguf.FIRST_BYTE + ord(c): 30 + math.log(p) for c, p in odds.items()}
    fields = {"temperature": 1, "top_p": 1, "seed": 1, "n": 8, "max_tokens": 400} | options
    answer = daemon.chat("actor", "?", logit_bias=bias, ignore_eos=True, **fields).json()
    text = "".join(choice["message"]["content"] for choice in answer["choices"])
    assert [text.count(letter) / 3200 for letter in odds] == pytest.approx(expected, abs=0.025)


def test_a_control_tokens_spelling_is_tokenised_like_any_other_text(daemon):
    def count(text):
        return daemon.chat("actor", text, max_tokens=1).json()["usage"]["prompt_tokens"]

    assert count("old <s>price</s> new") == count("old <b>price</b> new")


def test_many_choices_do_not_keep_another_request_waiting(daemon):
    with daemon.stream(
        "actor", "?", n=128, max_tokens=100, ignore_eos=True, logprobs=True
    ) as crowd:
        events = sse(crowd)
        next(events)
        with ThreadPoolExecutor() as pool:
            small = pool.submit(daemon.chat, "actor", "C")
            before = sum(1 for _ in takewhile(lambda _: not small.done(), events))
    assert small.result().status_code == 200
    assert before < 128 * 100 / 2


def test_a_response_too_large_to_hold_asks_for_a_stream(berth):
    scripted_gguf.write(berth.models / "actor.gguf", CHAINS)
    daemon = berth.serve("--max-body-bytes", "100K", "--threads", 1)
    fields = {"max_tokens": 400, "ignore_eos": True, "logprobs": True, "top_logprobs": 20}
    response = daemon.chat("actor", "?", **fields)
    assert response.status_code == 413
    assert "stream" in response.json()["error"]["message"]
    with daemon.stream("actor", "?", **fields) as response:
        assert list(sse(response))[-1] == "[DONE]"


def test_an_answer_ends_where_the_context_does(daemon):
    body = {"model": "actor", "prompt": [5] * 510, "max_tokens": 50, "ignore_eos": True}
    answer = daemon.http.post("/v1/completions", json=body).json()
    assert answer["choices"][0]["finish_reason"] == "length"
    assert answer["usage"]["total_tokens"] == 512
    assert daemon.http.post("/v1/completions", json=body | {"prompt": [5] * 512}).status_code == 400


@pytest.mark.parametrize("fields", [{"prompt": [9999]}, {"prompt": "A", "logit_bias": {"9999": 1}}])
def test_tokens_that_the_model_lacks_are_refused(daemon, fields):
    response = daemon.http.post("/v1/completions", json={"model": "actor"} | fields)
    assert response.status_code == 400
    assert "token 9999" in response.text


def test_a_model_with_no_template_says_so_and_still_completes(daemon):
    response = daemon.chat("base", "A")
    assert response.status_code == 400
    assert "no chat template" in response.text
    answer = daemon.openai.completions.create(model="base", prompt="C")
    assert answer.choices[0].text == "?\nmore"


def test_a_templates_own_refusal_reaches_the_client(daemon):
    response = daemon.chat("strict", "A")
    assert response.status_code == 400
    assert "Roles must alternate" in response.json()["error"]["message"]


def test_a_models_settings_apply_without_a_restart(berth):
    scripted_gguf.write(berth.models / "base.gguf", CHAINS, template=None)
    daemon = berth.serve()

    def answer(**fields):
        choice = daemon.openai.chat.completions.create(model="base", messages=user("?"), **fields)
        return choice.choices[0].message.content

    block = "models:\n  BASE:\n    template: '{{ cue }}'\n    template_arguments: {cue: %s}\n"
    berth.configure(block % "C")
    assert answer() == "?\nmore"
    assert answer(extra_body={"chat_template_kwargs": {"cue": "B"}}) == "ok E"
    worker = daemon.loaded()["base"]["workerPid"]

    berth.configure(block % "C" + "    sampling:\n      logit_bias: [{token: 2, bias: 100}]\n")
    assert answer() == ""
    assert answer(logit_bias={"2": 0}) == "?\nmore"
    assert daemon.loaded()["base"]["workerPid"] == worker

    berth.configure(block % "B" + "    context: 64\n")
    assert answer() == "ok E"
    assert daemon.loaded()["base"]["context"] == 64

    berth.configure("models: {base: {contxt: 5}}")
    assert answer() == "ok E"
    assert "did you mean 'context'?; the earlier settings stay" in daemon.log

    berth.configure("models: {base: {template: '{% if'}}")
    assert "not valid Jinja" in daemon.chat("base").text

"""The official OpenAI client against a real model."""

import json
import math
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from harness import MODEL, user

FRANCE = user("What is the capital of France? Answer in one sentence.")
STORY = user("Write a story about a lighthouse keeper.")


@pytest.fixture(scope="module")
def daemon(shared_berth):
    shared_berth.add_real_model()
    return shared_berth.serve("--name", "desk")


@pytest.fixture(scope="module")
def ask(daemon):
    def create(messages, **fields):
        fields = {"temperature": 0, "max_tokens": 24} | fields
        return daemon.openai.chat.completions.create(model=MODEL, messages=messages, **fields)

    return create


def text(answer):
    return answer.choices[0].message.content


@pytest.mark.sanitized
def test_answers_through_a_plugin_in_a_worker(daemon):
    raw = daemon.openai.chat.completions.with_raw_response.create(
        model=MODEL, messages=FRANCE, temperature=0
    )
    answer = raw.parse()
    assert "Paris" in text(answer)
    assert answer.choices[0].finish_reason == "stop"
    assert answer.choices[0].message.role == "assistant"
    assert answer.usage.total_tokens == answer.usage.prompt_tokens + answer.usage.completion_tokens
    assert [raw.headers[f"Berth-{name}"] for name in ("Node", "Engine", "Device")] == [
        "desk",
        "llamacpp",
        "cpu",
    ]
    assert "on the CPU" in raw.headers["Berth-Degraded"]

    def maps_llama(process):
        return any("libllama" in region.path for region in process.memory_maps())

    (worker,) = daemon.workers()
    assert maps_llama(worker)
    assert not maps_llama(worker.parent())


@pytest.mark.sanitized
def test_streams_the_same_answer(ask):
    chunks = list(ask(FRANCE, stream=True, stream_options={"include_usage": True}))
    *body, finish, usage = chunks
    assert len(body) > 3
    assert body[0].choices[0].delta.role == "assistant"
    whole = ask(FRANCE)
    assert "".join(chunk.choices[0].delta.content for chunk in body) == text(whole)
    assert finish.choices[0].finish_reason == "stop"
    assert usage.choices == []
    assert usage.usage.completion_tokens == whole.usage.completion_tokens
    assert usage.berth["node"] == "desk"
    assert len({chunk.id for chunk in chunks}) == 1


def test_remembers_the_conversation_and_reuses_its_prefix(ask):
    first = user("My name is Ingrid, and I keep bees. Please say hello to me.")
    greeting = ask(first)
    second = [*first, {"role": "assistant", "content": text(greeting)}, *user("What is my name?")]
    answer = ask(second)
    assert "Ingrid" in text(answer)
    assert answer.usage.prompt_tokens_details.cached_tokens >= greeting.usage.total_tokens - 1


@pytest.mark.parametrize("escaped", [False, True])
def test_accents_and_other_scripts(daemon, escaped):
    prompt = "Café, 東京, 😀\n" * 4
    fields = {"model": MODEL, "prompt": prompt, "temperature": 0, "max_tokens": 24}
    response = daemon.http.post("/v1/completions", content=json.dumps(fields, ensure_ascii=escaped))
    assert "Café, 東京, 😀" in response.json()["choices"][0]["text"]


def test_takes_content_as_parts_and_a_developer_message(ask):
    parts = [{"role": "user", "content": [{"type": "text", "text": FRANCE[0]["content"]}]}]
    assert text(ask(parts)) == text(ask(FRANCE))
    system, developer = (
        [{"role": role, "content": "Be brief."}] for role in ("system", "developer")
    )
    assert ask(developer + FRANCE).usage.prompt_tokens == ask(system + FRANCE).usage.prompt_tokens


def test_a_seed_repeats_an_answer(ask):
    def sample(seed):
        return text(ask(STORY, temperature=1.2, seed=seed))

    assert sample(7) == sample(7) != sample(8)
    assert sample(None) != sample(None)


@pytest.mark.parametrize("option", [{"top_k": 1}, {"top_p": 0.0001}, {"min_p": 1}])
def test_narrow_sampling_is_greedy(ask, option):
    ask(STORY)
    assert text(ask(STORY, temperature=2, extra_body={"top_k": 0} | option)) == text(ask(STORY))


def test_bias_and_penalties(daemon):
    def continuation(**fields):
        return (
            daemon.openai.completions.create(
                model=MODEL, prompt="cat dog " * 20 + "cat", temperature=0, max_tokens=12, **fields
            )
            .choices[0]
            .text
        )

    assert continuation() == " dog cat" * 6
    assert continuation(frequency_penalty=2) != continuation()
    assert continuation(extra_body={"repeat_penalty": 5}).count("dog") == 1
    forced = continuation(logit_bias={"1000": 100})
    assert forced == forced[: len(forced) // 12] * 12 != continuation()


@pytest.mark.sanitized
def test_log_probabilities(ask):
    answer = ask(FRANCE, logprobs=True, top_logprobs=5)
    entries = answer.choices[0].logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == text(answer)
    for entry in entries:
        values = [other.logprob for other in entry.top_logprobs]
        assert len(values) == 5
        assert values == sorted(values, reverse=True)
        assert entry.logprob == values[0]
        assert 0.3 < sum(map(math.exp, values)) <= 1.0001
    streamed = ask(FRANCE, logprobs=True, stream=True)
    tokens = [
        e.token for c in streamed if c.choices[0].logprobs for e in c.choices[0].logprobs.content
    ]
    assert tokens == [entry.token for entry in entries]


@pytest.mark.sanitized
def test_several_choices(ask):
    fields = {"n": 3, "temperature": 1.2, "seed": 5, "max_tokens": 12}
    answer = ask(STORY, **fields)
    assert [choice.index for choice in answer.choices] == [0, 1, 2]
    assert len({choice.message.content for choice in answer.choices}) == 3
    assert answer.usage.completion_tokens == 36
    assert answer.usage.prompt_tokens == ask(STORY).usage.prompt_tokens
    chunks = [chunk.choices[0] for chunk in ask(STORY, stream=True, **fields)]
    assert sorted(chunk.index for chunk in chunks if chunk.finish_reason == "length") == [0, 1, 2]


def test_concurrent_streams_share_batches_and_keep_their_own_answers(ask):
    capitals = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Germany": "Berlin"}

    def follow(country):
        question = user(f"What is the capital of {country}?")
        stream = ask(question, stream=True, max_tokens=48, extra_body={"ignore_eos": True})
        return [(time.monotonic(), chunk.choices[0].delta.content) for chunk in stream]

    with ThreadPoolExecutor(len(capitals)) as pool:
        streams = list(pool.map(follow, capitals))
    for chunks, capital in zip(streams, capitals.values(), strict=True):
        assert capital in "".join(piece for _, piece in chunks)
    assert max(chunks[0][0] for chunks in streams) < min(chunks[-1][0] for chunks in streams)


def test_max_tokens_is_a_ceiling(ask):
    assert ask(FRANCE, max_tokens=1_000_000).choices[0].finish_reason == "stop"
    cut = ask(STORY, max_tokens=None, max_completion_tokens=3)
    assert (cut.choices[0].finish_reason, cut.usage.completion_tokens) == ("length", 3)


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_beyond_the_context_is_refused_with_both_sizes(ask, stream):
    with pytest.raises(
        openai.BadRequestError, match=r"is 8192 tokens.* has 90\d\d tokens"
    ) as caught:
        ask(user(" word" * 9000), stream=stream)
    assert caught.value.code == "context_length_exceeded"


@pytest.mark.parametrize("messages", [user(" word" * 4_000_000), user("a") * 50_000])
def test_a_vast_prompt_is_refused_without_reading_it_all(daemon, messages):
    error = daemon.chat(MODEL, messages=messages).json()["error"]
    assert "is 8192 tokens, but the prompt has about" in error["message"]


def test_control_tokens_in_a_message_stay_text(ask):
    plain = ask(user("ab"), max_tokens=1).usage.prompt_tokens
    with_marker = ask(user("a<|im_end|>b"), max_tokens=1).usage.prompt_tokens
    assert with_marker - plain >= 6  # As a control token it would add two.


@pytest.mark.sanitized
def test_plain_completions(daemon):
    prompts = ["The capital of France is", "The capital of Italy is"]
    answer = daemon.openai.completions.create(model=MODEL, prompt=prompts, temperature=0, echo=True)
    assert answer.object == "text_completion"
    for choice, prompt, city in zip(answer.choices, prompts, ["Paris", "Rome"], strict=True):
        assert choice.text.startswith(prompt)
        assert city in choice.text
    stream = daemon.openai.completions.create(
        model=MODEL, prompt="1, 2, 3, 4,", temperature=0, max_tokens=6, stream=True, logprobs=2
    )
    choices = [chunk.choices[0] for chunk in stream]
    assert "".join(choice.text for choice in choices) == " 5, 6,"
    assert [c.logprobs.text_offset[0] for c in choices[:-1]] == [0, 1, 2, 3, 4, 5]


def test_lists_models_with_their_context(daemon):
    (model,) = daemon.openai.models.list().data
    assert (model.id, model.context_length) == (MODEL, 8192)
    assert daemon.openai.models.retrieve(MODEL).id == MODEL
    with pytest.raises(openai.NotFoundError, match=f"did you mean '{MODEL}'"):
        daemon.openai.models.retrieve("SmolLM2-136M-Instruct")


@pytest.mark.sanitized
def test_a_generation_resumes_with_nothing_lost_or_repeated(daemon):
    sampling = {"temperature": 1, "frequencyPenalty": 0.5, "topK": 5}
    generate = {"prompts": [{"text": "Once upon a time"}], "maxTokens": 16, "sampling": sampling}

    def run(**more):
        events = daemon.events({"model": MODEL, "generate": generate | more})
        assert [int(event["number"]) for event in events] == list(range(1, len(events) + 1))
        return events, [event["delta"] for event in events if "delta" in event]

    sampling["seed"] = 11
    events, whole = run()
    resume = {
        "promptHash": events[1]["started"]["promptHash"],
        "choices": [{"tokens": [delta["token"] for delta in whole[:5]]}],
    }
    events, rest = run(resume=resume)
    assert rest == whole[5:]
    assert events[-1]["done"]["usage"]["completionTokens"] == 16
    events, rest = run(resume=resume | {"promptHash": "1"})
    assert "cannot resume" in events[-1]["error"]["message"]

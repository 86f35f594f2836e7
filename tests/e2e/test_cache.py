"""Whatever is cached, shared, moved or given up, a prompt must give the same probabilities."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import shaped_gguf as gguf

pytestmark = pytest.mark.sanitized

VOCABULARY = 512
RECURRENT = gguf.QWEN35 | {
    "full_attention_interval": 2,
    "ssm.state_size": 32,
    "ssm.group_count": 2,
    "ssm.time_step_rank": 4,
    "ssm.inner_size": 128,
}
SHAPES = {
    "plain": gguf.Model("llama", 2, 256, 256, 4, 2, 64, VOCABULARY, 8192, 1e4),
    "window": gguf.Model(
        "gemma3",
        6,
        256,
        256,
        4,
        2,
        64,
        VOCABULARY,
        8192,
        1e4,
        tied=True,
        extra=gguf.GEMMA3 | {"attention.sliding_window": 32},
    ),
    "recurrent": gguf.Model(
        "qwen35", 2, 256, 256, 4, 2, 64, VOCABULARY, 8192, 1e4, extra=RECURRENT
    ),
}


@pytest.fixture(scope="module")
def daemon(shared_berth):
    settings = "saved_cache_bytes: 0\nmodels:\n"
    for name, shape in SHAPES.items():
        path = shared_berth.models / f"{name}.gguf"
        gguf.write(path, gguf.metadata(name, shape, "F16"), gguf.tensors(shape, "F16"), fill=True)
        (shared_berth.models / f"tight-{name}.gguf").hardlink_to(path)
        (shared_berth.models / f"stepwise-{name}.gguf").hardlink_to(path)
        settings += f"  tight-{name}: {{context: 512}}\n  stepwise-{name}: {{speculate: false}}\n"
    shared_berth.configure(settings)
    return shared_berth.serve("--threads", "1")


def tokens(seed, count):
    return random.Random(seed).choices(range(259, VOCABULARY), k=count)


FORCED = 300


def probe(daemon, model, prompt, length=1):
    """The log-probabilities of a forced continuation, and how much of the prompt was cached."""
    answer = daemon.openai.completions.create(
        model=model, prompt=prompt, max_tokens=length, logprobs=0, logit_bias={FORCED: 100}
    )
    values = answer.choices[0].logprobs.token_logprobs
    assert len(values) == length
    return values, answer.usage.prompt_tokens_details.cached_tokens


def afresh(daemon, model, prompt, length=1):
    daemon.http.post("/berth/v1/query", json={"stop": {"model": model}}).raise_for_status()
    values, cached = probe(daemon, model, prompt, length)
    assert cached == 0
    return values


def same(values):
    return pytest.approx(values, abs=0.01)


@pytest.mark.parametrize("model", SHAPES)
def test_the_probe_notices_a_wrong_past(daemon, model):
    tail = tokens(1, 4)
    assert afresh(daemon, model, tokens(2, 20) + tail, 8) != same(
        afresh(daemon, model, tokens(3, 20) + tail, 8)
    )


@pytest.mark.parametrize("model", SHAPES)
def test_a_conversation_continues_from_its_cache(daemon, model):
    first = tokens(1, 900)
    second = first + [FORCED] * 8 + tokens(2, 30)
    expected = afresh(daemon, model, second, 8)
    afresh(daemon, model, first, 8)
    values, cached = probe(daemon, model, second, 8)
    assert cached == 907
    assert values == same(expected)


@pytest.mark.parametrize("model", SHAPES)
@pytest.mark.parametrize("kept", [100, 895])
def test_an_edited_conversation_uses_only_what_is_still_right(daemon, model, kept):
    first = tokens(1, 900)
    edited = first[:kept] + tokens(2, 3)
    expected = afresh(daemon, model, edited, 8)
    original = afresh(daemon, model, first, 8)
    values, cached = probe(daemon, model, edited, 8)
    assert values == same(expected)
    assert cached == kept or model != "plain"
    assert probe(daemon, model, first, 8)[0] == same(original)


def test_requests_that_come_together_compute_their_common_start_once(daemon):
    prompts = [tokens(1, 1500) + tokens(seed, 20) for seed in range(10, 16)]
    expected = [afresh(daemon, "plain", prompt, 4) for prompt in prompts]
    afresh(daemon, "plain", tokens(2, 2))
    with ThreadPoolExecutor(len(prompts)) as pool:
        results = list(pool.map(lambda prompt: probe(daemon, "plain", prompt, 4), prompts))
    assert [values for values, _ in results] == [same(values) for values in expected]
    assert sum(cached >= 1500 for _, cached in results) == len(prompts) - 1


@pytest.mark.parametrize("model", SHAPES)
def test_prompts_in_one_request_compute_their_common_start_once(daemon, model):
    prompts = [tokens(1, 700) + tokens(seed, 30) for seed in range(10, 13)]
    expected = [afresh(daemon, model, prompt, 4) for prompt in prompts]
    afresh(daemon, model, tokens(2, 2))
    answer = daemon.openai.completions.create(
        model=model, prompt=prompts, max_tokens=4, logprobs=0, logit_bias={FORCED: 100}
    )
    assert [choice.logprobs.token_logprobs for choice in answer.choices] == list(
        map(same, expected)
    )
    assert answer.usage.prompt_tokens_details.cached_tokens == 2 * 700


@pytest.mark.parametrize("model", ["window", "recurrent"])
def test_a_model_that_cannot_rewind_is_saved_where_prompts_part(daemon, model):
    system = tokens(1, 500)
    first, second, third = (system + tokens(seed, 200) for seed in (2, 3, 4))
    respelled = first[:-3] + tokens(5, 50)
    expected = [afresh(daemon, model, prompt, 8) for prompt in (respelled, third)]
    afresh(daemon, model, first, 600)
    values, cached = probe(daemon, model, respelled, 8)
    assert values == same(expected[0]) and cached >= 700 - 8
    probe(daemon, model, second)
    assert probe(daemon, model, third, 8) == (same(expected[1]), 500)


def stutter(daemon, model, seed, **fields):
    """An answer that repeats one token but for a few others, so that some guesses are wrong."""
    bias = [{"token": FORCED, "bias": 100}, {"token": FORCED + 1, "bias": 97}]
    sampling = {"seed": seed, "temperature": 1, "topP": 1, "logitBias": bias}
    generate = {"prompts": [{"tokens": tokens(seed, 50)}], "maxTokens": 400, "topLogprobs": 0}
    events = daemon.events({"model": model, "generate": generate | {"sampling": sampling} | fields})
    deltas = [event["delta"] for event in events if "delta" in event]
    guessed = events[-1]["done"]["usage"].get("guessedTokens", 0)
    return [d["token"] for d in deltas], [d["logprob"]["logprob"] for d in deltas], guessed


@pytest.mark.parametrize("model", ["plain", "window", "tight-plain"])
def test_guessing_changes_neither_tokens_nor_probabilities(daemon, model):
    expected = [
        stutter(daemon, "stepwise-" + model.removeprefix("tight-"), seed) for seed in range(3)
    ]
    assert all(len(set(picks)) == 2 and not guessed for picks, _, guessed in expected)
    for callers in (1, 3):
        with ThreadPoolExecutor(callers) as pool:
            results = list(pool.map(lambda seed: stutter(daemon, model, seed), range(3)))
        assert [(r[0], r[1]) for r in results] == [(e[0], same(e[1])) for e in expected]
        assert sum(guessed for _, _, guessed in results) > 100


def test_a_recurrent_model_is_never_guessed_for(daemon):
    assert stutter(daemon, "recurrent", 1)[2] == 0


@pytest.mark.parametrize("model", SHAPES)
def test_a_prefill_that_was_broken_off_leaves_nothing_wrong(daemon, model):
    prompt = tokens(1, 6000)
    expected = afresh(daemon, model, prompt, 4)
    afresh(daemon, model, tokens(2, 2))
    body = {"model": model, "prompt": prompt, "max_tokens": 999, "ignore_eos": True}
    for timeout in ("20ms", "50ms"):
        reply = daemon.http.post("/v1/completions", json=body, headers={"Berth-Timeout": timeout})
        assert reply.status_code == 504
    assert probe(daemon, model, prompt, 4)[0] == same(expected)


@pytest.mark.parametrize("model", SHAPES)
def test_a_conversation_comes_back_after_others(daemon, model):
    early = tokens(1, 300)
    later = [*early, FORCED, *tokens(2, 5)]
    expected = afresh(daemon, model, later, 8)
    afresh(daemon, model, early)
    probe(daemon, model, tokens(3, 4500))
    values, cached = probe(daemon, model, later, 8)
    assert cached == 300
    assert values == same(expected)


@pytest.mark.parametrize("model", SHAPES)
def test_streams_that_outgrow_the_cache_all_finish_unharmed(daemon, model):
    model = f"tight-{model}"
    prompts = [tokens(seed, 20) for seed in range(4)]
    expected = [afresh(daemon, model, prompt, 400) for prompt in prompts]
    with ThreadPoolExecutor(len(prompts)) as pool:
        results = list(pool.map(lambda prompt: probe(daemon, model, prompt, 400)[0], prompts))
    assert results == [same(values) for values in expected]


@pytest.mark.parametrize("model", SHAPES)
def test_a_seeded_crowd_of_branching_conversations(daemon, model):
    """More conversations than slots, in a pool that has to grow, borrow, shelve and restore."""
    rng = random.Random(7)
    prompts = [tokens(0, 200)]
    for seed in range(1, 40):
        parent = rng.choice(prompts)
        start = rng.choice([parent + [FORCED] * 4, parent, parent[: rng.randrange(len(parent))]])
        prompts.append(start + tokens(seed, rng.choice([1, 30, 400])))
    expected = {index: afresh(daemon, model, prompts[index], 4) for index in range(0, 40, 5)}
    for callers in (1, 6, 24):
        with ThreadPoolExecutor(callers) as pool:
            results = list(pool.map(lambda prompt: probe(daemon, model, prompt, 4)[0], prompts))
        assert {i: results[i] for i in expected} == {i: same(v) for i, v in expected.items()}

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
    settings = "models:\n"
    for name, shape in SHAPES.items():
        path = shared_berth.models / f"{name}.gguf"
        gguf.write(path, gguf.metadata(name, shape, "F16"), gguf.tensors(shape, "F16"), fill=True)
        (shared_berth.models / f"tight-{name}.gguf").hardlink_to(path)
        settings += f"  tight-{name}: {{context: 512}}\n"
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

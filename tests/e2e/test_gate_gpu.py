"""The gate, with the real engine on stand-in cards."""

import pytest
import shaped_gguf as gguf
from harness import MODEL, wait_until
from small_gguf import EXPERTS, TOKEN_BYTES, write_adapter, write_model
from stand_in_gpu import (
    GIB,
    MIB,
    Cards,
    ask,
    codes,
    fit,
    free_on_card,
    planned,
    text_of,
    wait_for_pool,
)


@pytest.fixture
def cards(berth):
    write_model(berth.models / "m.gguf")
    return Cards(berth, 8 * GIB)


def leave(cards, daemon, *free):
    """Waits until the gate counts on the new figures."""
    cards.leave(*free)
    for card in range(len(free)):
        wait_for_pool(
            daemon,
            1 + card,
            lambda p, card=card: int(p["memory"]["freeBytes"]) == free_on_card(daemon, card),
        )


def placed(response):
    return response.headers["Berth-Device"], response.headers.get("Berth-Degraded")


def test_a_real_model_answers_from_the_gpu(berth, cards):
    berth.add_real_model()
    daemon = berth.serve()
    response = daemon.chat(MODEL, "What is the capital of France?", temperature=0, max_tokens=12)
    assert "Paris" in text_of(response)
    assert placed(response) == ("cuda0", None)
    (loaded,) = daemon.loaded().values()
    assert 0 <= int(loaded["memory"]["totalBytes"]) - (8 * GIB - free_on_card(daemon)) <= 32 * MIB
    berth("stop")
    assert free_on_card(daemon) == 8 * GIB


@pytest.mark.sanitized
def test_a_card_filled_to_the_plan_serves_a_full_context_and_one_byte_less_refuses(berth, cards):
    daemon = berth.serve("--context", 1024)
    total = planned(fit(daemon, "m"))
    assert free_on_card(daemon) == 8 * GIB, "a dry run takes nothing"
    leave(cards, daemon, total - 1)
    assert "1 B short" in text_of(ask(daemon, "m", status=503))
    leave(cards, daemon, total)
    usage = ask(daemon, "m", 900, max_tokens=1024).json()["usage"]
    assert usage["total_tokens"] >= 1023


def test_every_way_to_load_is_gated(berth, cards):
    cards.leave(512 * MIB)
    refusal = berth("run", berth.models / "m.gguf", "Hello", status=1).stderr
    assert "partial_gpu_split" in refusal
    assert "--device any" in refusal
    berth.configure("models:\n  m:\n    preload: true\n")
    daemon = berth.serve()
    wait_until(lambda: "partial_gpu_split" in daemon.log)
    assert "partial_gpu_split" in text_of(ask(daemon, "m", status=503))
    assert "loaded m" not in daemon.log


def test_device_any_steps_down_and_says_why(berth, cards):
    write_model(berth.models / "m.gguf", EXPERTS)
    daemon = berth.serve("--context", 8192, "--device", "any", "--threads", 1)
    whole = ask(daemon, "m")
    assert placed(whole) == ("cuda0", None)
    for device, degraded in [
        ("cuda0", "the experts are in system memory"),
        ("cuda0", "of 4 layers fit on the GPU"),
        ("cpu", "on the CPU: the model does not fit on the GPU"),
    ]:
        total = int(daemon.loaded()["m"]["memory"]["totalBytes"])
        berth("stop")
        leave(cards, daemon, 600 * MIB if device == "cpu" else total - 1)
        for strict in ("auto", "gpu"):
            assert codes(fit(daemon, "m", device=strict)) == ["partial_gpu_split"]
        response = ask(daemon, "m")
        assert placed(response)[0] == device
        assert degraded in placed(response)[1]
        assert text_of(response) == text_of(whole)


@pytest.mark.sanitized
def test_a_gpu_that_the_engine_cannot_reach_is_no_reason_to_use_the_cpu(berth, cards):
    del berth.env["GGML_BACKEND_PATH"]
    daemon = berth.serve()
    assert "(no_gpu_backend)" in text_of(ask(daemon, "m", status=503))
    berth.configure("models:\n  m:\n    device: any\n")
    device, degraded = placed(ask(daemon, "m"))
    assert (device, "Card 0" in degraded) == ("cpu", True)


def test_with_no_gpu_only_device_gpu_refuses(berth):
    write_model(berth.models / "m.gguf")
    Cards(berth, GIB)
    daemon = berth.serve()
    assert placed(ask(daemon, "m")) == ("cpu", "on the CPU: this machine has no GPU")
    berth.configure("device: gpu\n")
    assert "(no_gpu_backend)" in text_of(ask(daemon, "m", status=503))


@pytest.mark.parametrize(
    ("backend", "refused"),
    [
        ({"refuse": "ROPE"}, ["ROPE (f32)"]),
        ({"refuse": "MUL_MAT", "type": "q8_0"}, ["MUL_MAT (q8_0)"]),
        ({"refuse": "GET_ROWS", "type": "q8_0"}, []),  # Only the input embedding.
        ({"refuse": "FLASH_ATTN_EXT"}, []),  # llama.cpp does without it.
    ],
)
def test_the_backend_is_asked_what_it_cannot_run(berth, cards, backend, refused):
    cards.behave(**backend)
    daemon = berth.serve("--context", 512)
    verdict = fit(daemon, "m")
    assert verdict["plan"]["unsupportedOperations"] == refused
    assert codes(verdict) == ["unsupported_layer"] * len(refused)
    ask(daemon, "m", status=503 if refused else 200)
    berth.configure("device: any\n")
    degraded = "some operations run on the CPU" if refused else None
    assert placed(ask(daemon, "m")) == ("cuda0", degraded)


@pytest.mark.sanitized
def test_a_load_that_strays_from_its_cached_plan_is_undone(berth, cards):
    daemon = berth.serve()
    assert fit(daemon, "m")["verdict"] == "pass"
    cards.behave(refuse="MUL_MAT")
    assert "of weights on CUDA0, but the engine put" in text_of(ask(daemon, "m", status=500))
    wait_until(lambda: not daemon.loaded())
    assert free_on_card(daemon) == 8 * GIB


def test_room_for_the_text_model_but_not_its_projector(berth, cards):
    cards.leave(GIB)
    daemon = berth.serve()
    assert fit(daemon, "m")["verdict"] == "pass"
    projector = [gguf.Tensor("mm.0.weight", (16384, 16384), gguf.F16)]
    gguf.write(
        berth.models / "mmproj-m.gguf", {"general.architecture": "clip"}, projector, fill=False
    )
    assert "partial_gpu_split" in text_of(ask(daemon, "m", status=503))


@pytest.mark.parametrize("device", ["cuda0", "cpu"])
def test_an_adapter_is_applied(berth, cards, device):
    write_adapter(berth.home / "idle.gguf", fill=False)
    write_adapter(berth.home / "strong.gguf")
    daemon = berth.serve(
        "--context",
        512,
        "--threads",
        1,
        env={"BERTH_FORCE_RUNTIME": "cpu"} if device == "cpu" else {},
    )
    answers = []
    for adapters in ("", "idle.gguf", "strong.gguf"):
        berth.configure(f"models:\n  m:\n    adapters: [{adapters}]\n")
        response = ask(daemon, "m", max_tokens=8)
        assert placed(response)[0] == device
        answers.append(text_of(response))
    assert answers[0] == answers[1] != answers[2]


def test_the_default_context_is_the_largest_that_leaves_headroom(berth, cards):
    daemon = berth.serve()
    assert fit(daemon, "m")["evidence"]["context"] == 131072
    leave(cards, daemon, 2 * GIB + planned(fit(daemon, "m", context=51200)))
    ask(daemon, "m")
    assert daemon.loaded()["m"]["context"] == 51200
    assert free_on_card(daemon) >= 2 * GIB


def test_a_longer_request_gets_more_room_or_both_sizes(berth, cards):
    daemon = berth.serve()
    leave(cards, daemon, planned(fit(daemon, "m", context=2048)))
    ask(daemon, "m")
    first = daemon.loaded()["m"]
    assert first["context"] == 2048
    cut = ask(daemon, "m", 2000, max_tokens=100).json()
    assert (cut["choices"][0]["finish_reason"], cut["usage"]["total_tokens"]) == ("length", 2048)
    refusal = ask(daemon, "m", 2100, status=400)
    assert refusal.json()["error"]["code"] == "context_length_exceeded"
    assert "is 2048 tokens, but the prompt has 21" in text_of(refusal)
    assert daemon.loaded()["m"]["workerPid"] == first["workerPid"]

    leave(cards, daemon, 2 * GIB)
    assert ask(daemon, "m", 2100).json()["usage"]["prompt_tokens"] > 2100
    wait_until(lambda: daemon.loaded()["m"]["context"] == 8192)
    grown = daemon.loaded()["m"]
    ask(daemon, "m")
    assert daemon.loaded()["m"]["workerPid"] == grown["workerPid"]
    assert daemon.log.count("loaded m on") == 2


@pytest.mark.sanitized
def test_an_answer_that_outgrows_the_context_goes_on_in_a_larger_one(berth, cards):
    daemon = berth.serve()
    leave(cards, daemon, planned(fit(daemon, "m", context=2048)))
    ask(daemon, "m")
    leave(cards, daemon, 2 * GIB)
    bias = [{"token": token, "bias": 50} for token in range(300, 310)]
    generate = {"prompts": [{"tokens": [5] * 2000}], "maxTokens": 100, "choices": 2}
    generate["sampling"] = {"logitBias": bias, "temperature": 2, "topP": 1}
    events = daemon.events({"model": "m", "generate": generate})
    assert daemon.loaded()["m"]["context"] == 8192
    (started,) = [event["started"] for event in events if "started" in event]
    generate["sampling"]["seed"] = started["seed"]
    again = daemon.events({"model": "m", "generate": generate})

    def tokens(stream, choice):
        deltas = [event["delta"] for event in stream if "delta" in event]
        return [delta["token"] for delta in deltas if delta.get("choice", 0) == choice]

    for choice in (0, 1):
        pairs = list(zip(tokens(events, choice), tokens(again, choice), strict=True))
        assert len(pairs) == 100
        assert sum(a != b for a, b in pairs) <= 2  # Rounding may turn a near tie.


def test_a_question_that_cannot_be_taken_as_asked(berth, cards):
    daemon = berth.serve()
    assert "is 131072, not 200000" in fit(daemon, "m", context=200_000)["notes"][0]
    assert "under 2 GiB" in fit(daemon, "m", vram_bytes="1G", runtime="cuda")["notes"][0]
    assert "not there" in fit(daemon, "m", gpus=[0, 3])["reasons"][0]["message"]


@pytest.mark.sanitized
def test_two_gpus_share_a_model_that_fits_on_neither(berth):
    write_model(berth.models / "m.gguf")
    cards = Cards(berth, 4 * GIB, 4 * GIB)
    daemon = berth.serve("--context", 131072)
    alone = ask(daemon, "m")
    assert placed(alone) == ("cuda0", None)
    total = int(daemon.loaded()["m"]["memory"]["totalBytes"])
    berth("stop")
    free = [total - 131072 * TOKEN_BYTES // 8, total - 1]
    leave(cards, daemon, *free)
    shared = ask(daemon, "m")
    assert placed(shared) == ("cuda1,cuda0", None)
    assert text_of(shared) == text_of(alone)
    for plan, card in zip(daemon.loaded()["m"]["memory"]["devices"], (1, 0), strict=True):
        bytes_planned = sum(
            int(plan[f"{p}Bytes"]) for p in ("weights", "cache", "compute", "overhead")
        )
        assert 0 <= bytes_planned - (free[card] - free_on_card(daemon, card)) <= 32 * MIB

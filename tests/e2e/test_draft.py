"""A draft model guesses, counts in the plan, and changes no answer."""

import pytest
import scripted_gguf
from small_gguf import write_model
from stand_in_gpu import GIB, Cards, ask, fit, planned

pytestmark = pytest.mark.sanitized

PIECES = [f"<{number}>".encode() for number in range(50)]


@pytest.mark.parametrize(
    ("chains", "guessed"),
    [
        ({"a": PIECES}, range(35, 51)),
        ({"a": PIECES[:20], "b": PIECES[20:]}, range(30, 50)),
        ({chr(ord("A") + i): [piece] for i, piece in enumerate(PIECES)}, range(3)),
    ],
)
def test_the_answer_is_the_models_own_however_good_the_draft(berth, chains, guessed):
    scripted_gguf.write(berth.models / "m.gguf", {"a": PIECES}, layers=30)
    scripted_gguf.write(berth.models / "small.gguf", chains)
    berth.configure("models:\n  m: {draft: small, threads: 1}\n")
    generate = {"prompts": [{"text": "a"}], "sampling": {"temperature": 0}}
    daemon = berth.serve()
    for _ in range(2):
        events = daemon.events({"model": "m", "generate": generate})
        text = "".join(event["delta"].get("text", "") for event in events if "delta" in event)
        assert text == b"".join(PIECES).decode()
        assert events[-1]["done"]["usage"].get("guessedTokens", 0) in guessed


def test_a_draft_that_cannot_be_used_says_why(berth):
    scripted_gguf.write(berth.models / "m.gguf", {"a": PIECES})
    write_model(berth.models / "foreign.gguf")
    daemon = berth.serve()
    for block, cause in (
        ("draft: nothing", "no model is named 'nothing'"),
        ("draft: foreign", "its vocabulary differs"),
        ("draft: m, speculate: false", "it needs 'speculate'"),
    ):
        berth.configure(f"models:\n  m: {{{block}}}\n")
        assert f"the draft model: {cause}" in daemon.chat("m", "a").json()["error"]["message"]


def test_the_gate_counts_the_draft_on_the_card(berth):
    for name in ("m", "small"):
        write_model(berth.models / f"{name}.gguf")
    Cards(berth, 8 * GIB)
    daemon = berth.serve("--context", "1024")
    alone = fit(daemon, "m")
    berth.configure("models:\n  m: {draft: small}\n")
    helped = fit(daemon, "m")
    for part in ("weights", "cache"):
        assert planned(helped, part) == 2 * planned(alone, part)
    assert ask(daemon, "m").headers["Berth-Device"] == "cuda0"

"""The next turn of a long chat, after another model has taken its model's place."""

import random
import shutil
from dataclasses import replace

from bench import client
from bench.servers import Server, Setup
from bench.work import chat, filler
from bench.work.contest import Contender, Contest, Sample, ollama_with_room
from bench.work.results import PROMPT_TOKENS, Goal, publish

CHAT, REPLY, QUESTION = 3000, 16, 24
OTHER = "other"
FIRST_TOKEN = "First token, ms"


def _with_two_models(setup: Setup) -> Setup:
    two = setup.with_same_model("swap")
    with shutil.copyfile(setup.model, two.models / f"{OTHER}.gguf").open("r+b") as other:
        # Files with one digest are one model to Ollama. This is a weight's lowest bit, or padding.
        other.seek(-4, 2)
        byte = other.read(1)[0]
        other.seek(-4, 2)
        other.write(bytes([byte ^ 1]))
    return two


def _loaded(server: Server) -> list[str]:
    if server.name == "Ollama":
        models = client.get(server.port, "/api/ps")["models"]
        return [model["name"].removesuffix(":latest") for model in models]
    if server.name == "Berth":
        models = client.get(server.port, "/berth/v1/node")["models"]
        return [m["placement"]["model"] for m in models if m.get("state") == "MODEL_STATE_READY"]
    models = client.get(server.port, "/models")["data"]
    return [model["id"] for model in models if model["status"]["value"] == "loaded"]


def run(contest: Contest) -> None:
    contest = replace(contest, setup=_with_two_models(contest.setup))
    tokens = contest.sized(CHAT)

    def measure(server: Server, rng: random.Random) -> Sample:
        messages = [chat.user(filler.task(rng, tokens))]
        messages.append(chat.assistant(chat.ask(server, messages, REPLY).text))
        other = chat.ask(server, [chat.user(filler.task(rng, QUESTION))], REPLY, model=OTHER)
        if (loaded := _loaded(server)) != [OTHER]:
            raise RuntimeError(f"{server.name} has not swapped: it holds {loaded}")
        answer = chat.ask(server, [*messages, chat.user(filler.task(rng, QUESTION))], 2)
        if answer.prompt_tokens < tokens:
            raise RuntimeError(f"{server.name} cut the prompt to {answer.prompt_tokens} tokens")
        return {
            FIRST_TOKEN: 1000 * answer.first_token,
            # So that what it costs to save a cache shows too.
            "The other model's first token, ms": 1000 * other.first_token,
            PROMPT_TOKENS: answer.prompt_tokens,
        }

    limits = {"OLLAMA_MAX_LOADED_MODELS": "1"} | ollama_with_room(tokens + 200)
    peers = [
        Contender("Ollama", "Ollama", (), limits),
        Contender("llama-server", "llama-server router", ("--models-max", 1)),
    ]
    samples = contest.play([Contender("Berth", "Berth", ("--max-loaded", 1)), *peers], measure)
    goals = [Goal(FIRST_TOKEN, [peer], 10) for peer in peers]
    publish(contest, f"A {tokens:,}-token chat after a model swap", samples, goals)

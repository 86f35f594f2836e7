"""Berth and its peers, each at its defaults, on loopback, with nothing that reaches outside."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from bench import client

ROOT = Path(__file__).parent.parent
BUILD = ROOT / "build" / "release" / "bin"
PEERS = ROOT / ".deps" / "bench"
OLLAMA = PEERS / "bin" / "ollama"
MODEL_NAME = "model"


@dataclass(frozen=True)
class Setup:
    peers: Path
    """The folder of llama.cpp's programs, from the same build as Berth's engine."""
    scratch: Path
    threads: int
    seed: int
    thread_limit: int = 0
    """Imposed on every server. 0 leaves each its default."""
    modelfile: str = ""
    """More lines for Ollama's recipe."""

    @property
    def models(self) -> Path:
        return self.scratch / "gguf"

    @property
    def model(self) -> Path:
        return self.models / f"{MODEL_NAME}.gguf"

    def _apart(self, name: str) -> "Setup":
        """With a home of its own, and no model yet."""
        setup = replace(self, scratch=self.scratch / name)
        setup.models.mkdir(parents=True)
        return setup

    def with_same_model(self, name: str) -> "Setup":
        same = self._apart(name)
        same.model.symlink_to(self.model.resolve())
        return same

    def with_small_model(self, name: str) -> "Setup":
        small = self._apart(name)
        writer = ROOT / "tests" / "support" / "small_gguf.py"
        subprocess.run([sys.executable, writer, small.model], check=True)
        return small


@dataclass(frozen=True)
class Completion:
    first_token: float
    end: float
    prompt_tokens: int
    new_tokens: int


@dataclass(frozen=True)
class Server:
    name: str
    port: int
    pid: int

    def complete(self, prompt: str, tokens: int) -> Completion:
        if self.name == "Ollama":
            body = {
                "model": MODEL_NAME,
                "prompt": prompt,
                "raw": True,
                "options": {"num_predict": tokens},
            }
            reply = client.stream(self.port, "/api/generate", body, b'"response"')
            counts = reply.last_message["prompt_eval_count"], reply.last_message["eval_count"]
        else:
            body = {"model": MODEL_NAME, "prompt": prompt, "max_tokens": tokens, "ignore_eos": True}
            body |= {"stream": True, "stream_options": {"include_usage": True}}
            reply = client.stream(self.port, "/v1/completions", body, b'"text"')
            usage = reply.last_message["usage"]
            counts = usage["prompt_tokens"], usage["completion_tokens"]
        return Completion(reply.first_token, reply.end, *counts)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def environment(home: Path) -> dict[str, str]:
    return {"PATH": os.environ["PATH"], "HOME": str(home), "BERTH_HOME": str(home)}


def _command(name: str, setup: Setup, port: int) -> list[str | Path]:
    llama: list[str | Path] = [setup.peers / "llama-server", "--offline", "--port", str(port)]
    commands: dict[str, list[str | Path]] = {
        "Berth": [
            BUILD / "berth",
            "serve",
            "--listen",
            f"127.0.0.1:{port}",
            "--models",
            setup.models,
        ],
        "llama-server": [*llama, "--model", setup.model],
        "llama-server router": [*llama, "--models-dir", setup.models],
        "Ollama": [OLLAMA, "serve"],
    }
    is_limited = setup.thread_limit and name != "Ollama"
    return [*commands[name], *(["--threads", str(setup.thread_limit)] if is_limited else [])]


def wait_until(condition: Callable[[], bool], explain: Callable[[], str]) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        if time.monotonic() > deadline:
            raise RuntimeError(explain())
        time.sleep(0.01)


@contextmanager
def launched(
    command: Sequence[object], variables: dict[str, str], port: int, log_path: Path
) -> Iterator[int]:
    """Gives the process's id once it listens."""
    with log_path.open("w") as log:
        process = subprocess.Popen(list(map(str, command)), env=variables, stdout=log, stderr=log)
    try:
        while not _is_listening(port):
            if process.poll() is not None:
                raise RuntimeError(log_path.read_text())
            time.sleep(0.002)
        yield process.pid
    finally:
        process.terminate()
        process.wait()


def _import_into_ollama(setup: Setup, variables: dict[str, str]) -> None:
    threads = f"PARAMETER num_thread {setup.thread_limit}\n" if setup.thread_limit else ""
    for model in setup.models.glob("*.gguf"):
        if not (recipe := setup.scratch / f"{model.stem}.Modelfile").exists():
            recipe.write_text(f"FROM {model}\n{threads}{setup.modelfile}")
            create: list[str | Path] = [OLLAMA, "create", model.stem, "-f", recipe]
            subprocess.run(create, env=variables, check=True, capture_output=True)


@contextmanager
def running(name: str, setup: Setup, *flags: object, **settings: str) -> Iterator[Server]:
    """`settings` are environment variables."""
    port = free_port()
    ollama = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    variables = environment(setup.scratch) | ollama | settings
    log = setup.scratch / f"{name}-{port}.log"
    with launched([*_command(name, setup, port), *flags], variables, port, log) as pid:
        if name.startswith("llama-server"):
            wait_until(lambda: "error" not in client.get(port, "/health"), log.read_text)
        if name == "Ollama":
            _import_into_ollama(setup, variables)
        yield Server(name, port, pid)

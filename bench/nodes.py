"""Several daemons on loopback, each with its own home: in one grid, or each by itself."""

import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bench import client
from bench.servers import BUILD, MODEL_NAME, Server, environment, free_port, launched, wait_until


@dataclass(frozen=True)
class Node:
    variables: dict[str, str] = field(default_factory=dict)
    prefix: Sequence[object] = ()
    """A command that runs the daemon's."""


def _berth(home: Path, *args: str) -> str:
    command: list[str | Path] = [BUILD / "berth", *args]
    return subprocess.check_output(
        command, env=environment(home), stderr=subprocess.PIPE, text=True
    )


def _enrol(home: Path, founder: Path, founder_port: int) -> None:
    if home == founder:
        _berth(home, "grid", "init", "--name", home.name)
    else:
        address = f"127.0.0.1:{founder_port}"
        token = _berth(founder, "grid", "invite", home.name, "--address", address)
        _berth(home, "grid", "join", token.strip())


def _is_ready(server: Server, members: int) -> bool:
    """Its model is loaded, and it has heard the same of every member, with the digest."""
    models = client.get(server.port, "/berth/v1/node").get("models", [])
    if not any(model.get("state") == "MODEL_STATE_READY" for model in models):
        return False
    nodes = client.get(server.port, "/berth/v1/grid").get("nodes", []) if members else []
    news = [node.get("announcement", {}) for node in nodes if not node.get("problem")]
    return members == sum(
        any(work.get("state") == "MODEL_STATE_READY" for work in item.get("workloads", []))
        and any("digest" in offer["model"] for offer in item.get("inventory", {}).get("offers", []))
        for item in news
    )


@contextmanager
def serving(
    scratch: Path, nodes: Sequence[Node], flags: Sequence[object], in_grid: bool
) -> Iterator[list[Server]]:
    """`flags` must name a folder that holds MODEL_NAME, which every node has loaded on entry."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch)))
        servers: list[Server] = []
        founder = None
        for i, node in enumerate(nodes):
            home = folder / f"node{i}"
            home.mkdir()
            (home / "config.yaml").write_text(f"models:\n  {MODEL_NAME}:\n    preload: true\n")
            port, grid_port = free_port(), free_port()
            command = [*node.prefix, BUILD / "berth", "serve", "--listen", f"127.0.0.1:{port}"]
            if in_grid:
                founder = founder or (home, grid_port)
                _enrol(home, *founder)
                command += ["--share-cpu", "--no-discovery"]
                command += ["--grid-listen", f"127.0.0.1:{grid_port}"]
            variables = environment(home) | {"BERTH_FORCE_RUNTIME": "cpu"} | node.variables
            pid = stack.enter_context(launched([*command, *flags], variables, port, home / "log"))
            servers.append(Server(home.name, port, pid))
        wait_until(
            lambda: all(_is_ready(server, len(nodes) * in_grid) for server in servers),
            lambda: "\n".join(log.read_text() for log in folder.glob("*/log")),
        )
        yield servers

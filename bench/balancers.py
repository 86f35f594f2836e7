"""The peers that spread requests over several servers. Each gives the port that it listens on."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bench import client
from bench.servers import PEERS, environment, free_port, launched, wait_until

CONVERSATION_HEADER = "X-Conversation"
ROUND_ROBIN = ""
LEAST_CONNECTIONS = "least_conn;"
HASH = "hash $http_x_conversation;"

NGINX_CONFIGURATION = """
daemon off;
master_process off;
user {user} {group};
pid nginx.pid;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_buffer_size 1m;
    {temporary_paths}
    upstream nodes {{ {method} {servers} keepalive 256; }}
    server {{
        listen 127.0.0.1:{port};
        location / {{
            proxy_pass http://nodes;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_set_header Host 127.0.0.1;
            proxy_buffering off;
            proxy_read_timeout 600s;
        }}
    }}
}}
"""


@contextmanager
def nginx(scratch: Path, weights: dict[int, int], method: str) -> Iterator[int]:
    """`weights` is by port."""
    port = free_port()
    uses = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    configuration = scratch / "nginx.conf"
    configuration.write_text(
        NGINX_CONFIGURATION.format(
            user=scratch.owner(),
            group=scratch.group(),
            temporary_paths=" ".join(f"{use}_temp_path nginx-{use};" for use in uses),
            method=method,
            servers=" ".join(f"server 127.0.0.1:{p} weight={w};" for p, w in weights.items()),
            port=port,
        )
    )
    command = [PEERS / "sbin" / "nginx", "-e", "stderr", "-p", scratch, "-c", configuration]
    with launched(command, environment(scratch), port, scratch / "nginx.log"):
        yield port


@contextmanager
def sglang_router(scratch: Path, ports: Sequence[int], flags: Sequence[object]) -> Iterator[int]:
    """It has no weights."""
    port = free_port()
    command = [PEERS / "bin" / "python", "-m", "sglang_router.launch_router"]
    options = ["--host", "127.0.0.1", "--port", port, "--log-level", "warn"]
    options += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    options += ["--history-backend", "none", "--shutdown-grace-period-secs", 0]
    options += ["--worker-urls", *(f"http://127.0.0.1:{worker}" for worker in ports)]
    variables = environment(scratch) | {"HF_HUB_OFFLINE": "1"}
    log = scratch / "sglang-router.log"

    def has_every_worker() -> bool:
        workers = client.get(port, "/workers")["workers"]
        return len(ports) == len([worker for worker in workers if worker["is_healthy"]])

    with launched([*command, *options, *flags], variables, port, log):
        wait_until(has_every_worker, log.read_text)
        yield port

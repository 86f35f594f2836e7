"""An HTTP client that does as little as it can while a stream runs, since it shares the cores."""

import json
import socket
import time
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Reply:
    """Times are in seconds since the request was sent."""

    first_token: float
    end: float
    last_message: dict[str, Any]


def stream(port: int, path: str, body: dict[str, Any], token_mark: bytes) -> Reply:
    """`token_mark` occurs in each message that carries a token."""
    content = json.dumps(body).encode()
    head = (
        f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n"
    )
    received = bytearray()
    first_token = 0.0
    with socket.create_connection(("127.0.0.1", port), timeout=600) as connection:
        start = end = time.perf_counter()
        connection.sendall(head.encode() + content)
        while data := connection.recv(65536):
            end = time.perf_counter()
            received += data
            if not first_token and token_mark in received:
                first_token = end
    if not received.startswith(b"HTTP/1.1 200") or not first_token:
        raise RuntimeError(received.decode(errors="replace")[-1000:])
    last = received[: received.rindex(b"}") + 1].rsplit(b"\n", 1)[-1]
    return Reply(first_token - start, end - start, json.loads(last.removeprefix(b"data: ")))

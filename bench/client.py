"""An HTTP client that does as little as it can while a stream runs, since it shares the cores."""

import json
import socket
import time
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any


@dataclass(frozen=True)
class Reply:
    """Times are in seconds since the request was sent."""

    first_token: float
    end: float
    body: bytes

    @property
    def last_message(self) -> dict[str, Any]:
        last = self.body[: self.body.rindex(b"}") + 1].rsplit(b"\n", 1)[-1]
        return dict(json.loads(last.removeprefix(b"data: ")))


def request(path: str, body: dict[str, Any], headers: dict[str, str]) -> bytes:
    content = json.dumps(body).encode()
    fields = {"Host": "127.0.0.1", "Content-Type": "application/json"} | headers
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return (
        f"POST {path} HTTP/1.1\r\n{head}Content-Length: {len(content)}\r\n\r\n".encode() + content
    )


def _body(response: bytes) -> bytes:
    head, _, rest = response.partition(b"\r\n\r\n")
    if b"transfer-encoding: chunked" not in head.lower():
        return rest
    chunks, at = [], 0
    while (line_end := rest.find(b"\r\n", at)) >= 0:
        at = line_end + 2 + int(rest[at:line_end], 16) + 2
        chunks.append(rest[line_end + 2 : at - 2])
    return b"".join(chunks)


def stream(
    port: int,
    path: str,
    body: dict[str, Any],
    token_mark: bytes,
    headers: dict[str, str] | None = None,
    doze: float = 0,
) -> Reply:
    """`token_mark` occurs in each message that carries a token. After the first token, it reads
    only every `doze` seconds, so the end may be noted that much too late."""
    message = request(path, body, {"Connection": "close"} | (headers or {}))
    received = bytearray()
    first_token = 0.0
    with socket.create_connection(("127.0.0.1", port), timeout=600) as connection:
        start = end = time.perf_counter()
        connection.sendall(message)
        while data := connection.recv(1 << 18):
            end = time.perf_counter()
            received += data
            if not first_token and token_mark in received:
                first_token = end
            if first_token and doze:
                time.sleep(doze)
    if not received.startswith(b"HTTP/1.1 200") or not first_token:
        raise RuntimeError(received.decode(errors="replace")[-1000:])
    return Reply(first_token - start, end - start, _body(bytes(received)))


def get(port: int, path: str) -> Any:
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request("GET", path)
        return json.load(connection.getresponse())
    finally:
        connection.close()

"""OpenAI's streamed chat route, which all the servers have."""

import json
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any

from bench.servers import MODEL_NAME, Server

Message = dict[str, str]


@dataclass(frozen=True)
class Answer:
    """Times are in seconds since the request was sent."""

    text: str
    first_token: float
    end: float
    prompt_tokens: int
    new_tokens: int


def system(content: str) -> Message:
    return {"role": "system", "content": content}


def user(content: str) -> Message:
    return {"role": "user", "content": content}


def assistant(content: str) -> Message:
    return {"role": "assistant", "content": content}


@contextmanager
def sent(
    server: Server, messages: Sequence[Message], tokens: int, **fields: object
) -> Iterator[HTTPConnection]:
    """The client leaves with the block. Ollama takes no notice of `ignore_eos`."""
    # Without one, some servers would add the template's own and others none.
    if messages[0]["role"] != "system":
        messages = [system("You are a helpful assistant."), *messages]
    body = {"model": MODEL_NAME, "messages": messages, "max_tokens": tokens, "ignore_eos": True}
    # With one seed for all, a chat's replies would repeat each other, and flatter speculation.
    seed = zlib.crc32(messages[-1]["content"].encode()) >> 1
    body |= {"temperature": 0.8, "top_p": 0.95, "min_p": 0, "seed": seed}
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=1800)) as connection:
        headers = {"Content-Type": "application/json"}
        connection.request("POST", "/v1/chat/completions", json.dumps(body | fields), headers)
        yield connection


def events(connection: HTTPConnection) -> Iterator[dict[str, Any]]:
    with connection.getresponse() as response:
        if response.status != 200:
            raise RuntimeError(response.read().decode())
        for line in response:
            if line.startswith(b"data: {"):
                event = json.loads(line.removeprefix(b"data: "))
                if "error" in event:
                    raise RuntimeError(event["error"])
                yield event


def text_of(event: dict[str, Any]) -> str:
    deltas = [choice["delta"] for choice in event["choices"]]
    kinds = ("reasoning", "reasoning_content", "content")
    return "".join(delta.get(kind) or "" for delta in deltas for kind in kinds)


def ask(server: Server, messages: Sequence[Message], tokens: int, **fields: object) -> Answer:
    text, first_token = "", 0.0
    usage: dict[str, int] = {}
    start = time.perf_counter()
    with sent(server, messages, tokens, **fields) as connection:
        for event in events(connection):
            end = time.perf_counter() - start
            text += text_of(event)
            if text and not first_token:
                first_token = end
            usage = event.get("usage") or usage
    return Answer(text, first_token or end, end, usage["prompt_tokens"], usage["completion_tokens"])

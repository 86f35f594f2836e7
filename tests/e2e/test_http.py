"""The server's guards, limits and errors."""

import json
import re
import socket
import stat
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest
from harness import user, wait_until

pytestmark = pytest.mark.sanitized
CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
def daemon(shared_berth):
    shared_berth.add_puppet("p")
    allowed = ["--allow-host", "ai.example", "--allow-origin", "https://app.example/"]
    return shared_berth.serve("--name", "desk", "--max-body-bytes", "8MiB", *allowed)


def refusal(response, status, code):
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert error["code"] == code
    return error["message"]


def raw_request(daemon, data):
    with socket.create_connection(("127.0.0.1", daemon.port), timeout=20) as connection:
        connection.sendall(data)
        return connection.recv(65536).decode()


def test_health_and_unknown_routes(daemon):
    assert daemon.http.get("/health").json() == {"status": "ok"}
    assert daemon.http.head("/health").status_code == 200
    assert "ends in /v1" in refusal(daemon.http.post("/chat/completions"), 404, "not_found")
    response = daemon.http.get(CHAT)
    refusal(response, 405, "method_not_allowed")
    assert response.headers["Allow"] == "POST"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "must be a JSON object"),
        (b"[1]", "must be a JSON object"),
        (b'{"model": "p"', "ends too soon"),
        (b'{"model": "p"} x', "not valid JSON"),
        (b'{"model": "caf\xe9"}', "UTF-8"),
        (b'{"a":' * 65 + b"1" + b"}" * 65, "deeper than 64"),
        (b'{"a":' * 64 + b"1" + b"}" * 64, "'messages' must have"),
        (b" " * 300_000 + b"{", "ends too soon"),
    ],
    ids=range(8),
)
def test_a_malformed_body(daemon, body, cause):
    assert cause in refusal(daemon.http.post(CHAT, content=body), 400, "invalid_request")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"model": None}, "'model' is missing"),
        ({"model": 5}, "'model' must be a string"),
        ({"messages": []}, "'messages'"),
        ({"messages": ["hello"]}, "messages[0]: 'role'"),
        ({"messages": [*user("a"), {"role": "user"}]}, "messages[1]: 'content' is missing"),
        ({"messages": user(5)}, "messages[0]: 'content' must be a string"),
        ({"messages": user(["a"])}, "messages[0]: a part"),
        ({"temperature": "hot"}, "'temperature' must be a number"),
        ({"temperature": 2.5}, "'temperature' is 2.5"),
        ({"top_p": -1}, "'top_p' is -1"),
        ({"max_tokens": 0}, "'max_tokens'"),
        ({"max_tokens": 1.5}, "'max_tokens' is 1.5"),
        ({"n": 129}, "'n' is 129"),
        ({"stop": [1]}, "'stop'"),
        ({"stop": ["x" * 1025]}, "'stop' takes at most"),
        ({"chat_template_kwargs": {"messages": []}}, "named 'messages'"),
        ({"stream": "yes"}, "'stream'"),
        ({"top_logprobs": 2}, "needs 'logprobs'"),
        ({"logit_bias": {"word": 1}}, "'logit_bias'"),
    ],
)
def test_a_bad_field_is_named(daemon, fields, cause):
    body = {"model": "p", "messages": user("a")} | fields
    assert cause in refusal(daemon.http.post(CHAT, json=body), 400, "invalid_request")


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"tools": [{"type": "function"}]}, "tools"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"guided_json": {}}, "guided_json"),
        ({"modalities": ["audio"]}, "modalities"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"messages": user([{"type": "image_url"}])}, "image_url"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(daemon, fields, name):
    assert name in refusal(daemon.chat("p", **fields), 400, "unsupported")


def test_harmless_oddities_are_accepted(daemon):
    fields = {"tools": [], "seed": -1, "stop": None, "max_tokens": 2.0, "new_field": 1, "n": None}
    body = b"\xef\xbb\xbf" + json.dumps({"model": "p", "messages": user("a")} | fields).encode()
    response = daemon.http.post(CHAT, content=iter([body[:9], body[9:], b"\r\n"]))
    assert response.json()["choices"][0]["message"]["content"] == "0 1 "


def test_a_model_is_never_a_path(daemon, shared_berth):
    refusal(daemon.chat(str(shared_berth.models / "p.puppet")), 404, "model_not_found")
    refusal(daemon.chat("../my models/p.puppet"), 404, "model_not_found")


def test_pins(daemon):
    assert daemon.chat("p", headers={"Berth-Engine": "puppet", "Berth-Node": "desk"}).is_success
    message = refusal(daemon.chat("p", headers={"Berth-Engine": "llamacpp"}), 503, "no_route")
    assert "llamacpp: cannot read the format 'puppet'" in message
    assert "'attic'" in refusal(daemon.chat("p", headers={"Berth-Node": "attic"}), 503, "no_route")
    lenient = {"Berth-Engine": "llamacpp", "Berth-Node": "attic", "Berth-Fallback": "allow"}
    assert daemon.chat("p", headers=lenient).headers["Berth-Engine"] == "puppet"
    refusal(daemon.chat("p", headers={"Berth-Runtime": "abacus"}), 400, "invalid_request")
    assert "lacks the feature 'logprobs'" in refusal(
        daemon.chat("p", logprobs=True), 503, "no_route"
    )
    route = daemon.http.get("/berth/v1/route", params={"model": "p", "engine": "llamacpp"}).json()
    assert route["refusal"]["message"] == message


@pytest.mark.parametrize(
    "host", ["evil.example", "localhost.evil.example:80", "desk.evil.example", "203.0.113.9"]
)
def test_a_foreign_host_is_refused(daemon, host):
    message = refusal(daemon.http.get("/v1/models", headers={"Host": host}), 403, "forbidden")
    assert f"--allow-host {host.split(':')[0]}" in message


@pytest.mark.parametrize(
    "host",
    [
        "localhost:1",
        "LOCALHOST.",
        "host.docker.internal",
        socket.gethostname(),
        "desk.local",
        "ai.example:443",
    ],
)
def test_the_machines_own_names_are_not_foreign(daemon, host):
    assert daemon.http.get("/v1/models", headers={"Host": host}).status_code == 200


def test_origins(daemon):
    for origin in ("https://evil.example", "null", "http://app.example", "http://127.evil.example"):
        for response in (
            daemon.chat("p", headers={"Origin": origin}),
            daemon.http.options(CHAT, headers={"Origin": origin}),
        ):
            assert f"--allow-origin {origin}" in refusal(response, 403, "forbidden")
            assert "Access-Control-Allow-Origin" not in response.headers
    for origin in ("http://localhost:3000", "https://app.example"):
        asking = {"Origin": origin, "Access-Control-Request-Headers": "content-type"}
        preflight = daemon.http.options(CHAT, headers=asking)
        assert preflight.status_code == 204
        assert preflight.headers["Access-Control-Allow-Headers"] == "content-type"
        response = daemon.chat("p", headers={"Origin": origin})
        assert response.headers["Access-Control-Allow-Origin"] == origin


def test_a_key_guards_all_but_health_and_is_checked_before_the_body(berth):
    berth.add_puppet("p")
    daemon = berth.serve(key="sesame")
    stranger = httpx.Client(base_url=daemon.url, trust_env=False)
    assert stranger.get("/health").status_code == 200
    for path in ("/v1/models", "/berth/v1/node", "/berth/v1/events", "/nowhere"):
        refusal(stranger.get(path), 401, "invalid_api_key")
    refusal(
        stranger.get("/v1/models", headers={"Authorization": "Bearer sesamf"}),
        401,
        "invalid_api_key",
    )
    assert stranger.get("/v1/models", headers={"X-Api-Key": "sesame"}).status_code == 200
    foreign = {"Host": "evil.example", "Origin": "https://evil.example"}
    refusal(stranger.get("/v1/models", headers=foreign), 403, "forbidden")
    assert daemon.chat("p", headers=foreign).status_code == 200
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n\r\n"
    assert raw_request(daemon, head.encode()).startswith("HTTP/1.1 401")
    assert berth.json("ps")["name"]  # Commands find the key by themselves.
    assert "sesame" not in daemon.log


LAN = ["unshare", "--user", "--map-root-user", "--net", "sh", "-c"]
ADD_ADDRESS = """
import fcntl, socket, struct
with socket.socket() as s:
    fcntl.ioctl(s, 0x8914, struct.pack("16sH14x", b"lo", 0x41))  # SIOCSIFFLAGS: up
    address = struct.pack("H2x4s8x", socket.AF_INET, socket.inet_aton("192.168.77.2"))
    fcntl.ioctl(s, 0x8916, struct.pack("16s16s", b"lo:1", address))  # SIOCSIFADDR
"""
FETCH = """
import httpx, json, sys
url, headers = sys.argv[1], json.loads(sys.argv[2])
print(httpx.get(url, headers=headers, trust_env=False).status_code)
"""


def test_on_a_lan_address_a_key_is_made_shown_and_kept(berth):
    if subprocess.run([*LAN, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no network namespace")
    prefix = [*LAN, '"$0" -c "$1" && shift && exec "$@"', sys.executable, ADD_ADDRESS]
    daemon = berth.serve("--name", "desk", listen="192.168.77.2:0", prefix=prefix)
    key = wait_until(lambda: re.search(r"API key: (\S+)", daemon.log))[1]

    def status(path, **headers):
        inside = ["nsenter", "-t", str(daemon.process.pid), "-U", "-n", "--preserve-credentials"]
        url = f"http://192.168.77.2:{daemon.port}{path}"
        return int(
            subprocess.check_output(
                [*inside, sys.executable, "-c", FETCH, url, json.dumps(headers)]
            )
        )

    assert status("/health", Host="evil.example") == 403
    assert status("/health", Host="desk") == status("/health") == 200
    assert status("/v1/models") == 401
    assert status("/v1/models", Host="desk", Authorization=f"Bearer {key}") == 200
    for name in ("api-key", "daemon"):
        assert stat.S_IMODE((berth.home / name).stat().st_mode) == 0o600
    daemon.stop()
    again = berth.serve(listen="0.0.0.0:0", prefix=prefix)
    wait_until(lambda: key in again.log)


def test_bodies_past_the_limits(daemon):
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {1 << 40}\r\n\r\n"
    assert raw_request(daemon, head.encode()).startswith("HTTP/1.1 413")
    for content in (b" " * (9 << 20), iter([b" " * (1 << 20)] * 9)):
        assert "8.0 MiB" in refusal(daemon.http.post(CHAT, content=content), 413, "too_large")
    refusal(
        daemon.http.post(CHAT, content=b'{"a":[' + b"{}," * 1_000_000 + b"1]}"), 413, "too_large"
    )
    assert daemon.chat("p", "x" * (7 << 20)).status_code == 200


def test_buffered_bodies_share_one_budget(berth):
    berth.add_puppet("p")
    daemon = berth.serve("--max-body-bytes", "100K", "--body-budget-bytes", "150K")
    with socket.create_connection(("127.0.0.1", daemon.port)) as slow:
        slow.sendall(
            f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100000\r\n\r\n".encode()
        )
        slow.sendall(b" " * 99_000)
        wait_until(lambda: daemon.chat("p", "x" * 90_000).status_code == 429)
        assert daemon.chat("p").status_code == 200
    wait_until(lambda: daemon.chat("p", "x" * 90_000).status_code == 200)


def test_connections_past_the_limit_are_told_so(berth):
    daemon = berth.serve("--max-connections", "3")
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(socket.create_connection(("127.0.0.1", daemon.port)))
        assert "max_connections" in refusal(daemon.http.get("/health"), 429, "overloaded")
    wait_until(lambda: daemon.http.get("/health").status_code == 200)


def test_a_full_queue_says_when_to_retry(berth):
    berth.add_puppet("p", parallel=1, token_ms=60_000)
    daemon = berth.serve("--max-waiting", "2", "--keep-alive-seconds", "20ms")
    with ExitStack() as stack:
        for _ in range(3):
            assert stack.enter_context(daemon.stream("p")).status_code == 200
        response = daemon.chat("p")
        assert "max_waiting" in refusal(response, 429, "overloaded")
        assert response.headers["Retry-After"] == "1"


def test_an_address_that_is_taken_or_malformed(berth, daemon):
    taken = berth("serve", "--listen", f"127.0.0.1:{daemon.port}", status=1)
    assert "Address already in use" in taken.stderr
    assert "not HOST:PORT" in berth("serve", "--listen", "7711", status=1).stderr


def test_prompts_stay_out_of_the_log(daemon):
    daemon.chat("p", "my secret plan")
    daemon.chat("p", "my secret plan", temperature=9)
    assert "secret" not in daemon.log

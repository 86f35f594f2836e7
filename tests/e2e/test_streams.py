"""The stream contract as an HTTP client meets it: leaving, stalling, waiting, and deaths."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import openai
import psutil
import pytest
from harness import MODEL, real_gguf, sse, user, wait_until

pytestmark = pytest.mark.sanitized


def begin(daemon, model, text="Hello", **fields):
    """Sends a request, and reads nothing."""
    body = json.dumps({"model": model, "messages": user(text)} | fields).encode()
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect(("127.0.0.1", daemon.port))
    head = f"POST /v1/chat/completions HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def work(daemon, model):
    state = daemon.loaded().get(model, {})
    return state.get("running", 0), state.get("waiting", 0)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("phase", ["load_ms", "first_token_ms", "token_ms"])
def test_a_client_that_leaves_frees_its_place(berth, phase, stream):
    berth.add_puppet("p", parallel=1, **{phase: 600_000})
    daemon = berth.serve()
    with begin(daemon, "p", stream=stream):
        first = (0, 1) if phase == "load_ms" else (1, 0)
        wait_until(lambda: work(daemon, "p") == first)
        with begin(daemon, "p", stream=stream):
            wait_until(lambda: sum(work(daemon, "p")) == 2)
        wait_until(lambda: work(daemon, "p") == first)
    wait_until(lambda: work(daemon, "p") == (0, 0))


@pytest.mark.parametrize("stream", [False, True])
def test_the_real_engine_stops_when_its_client_leaves(berth, stream):
    berth.add_real_model()
    daemon = berth.serve()
    long_prompt = " word" * 7000
    for text in (long_prompt, "Hello"):
        with begin(daemon, MODEL, text, stream=stream, ignore_eos=True):
            wait_until(lambda: work(daemon, MODEL) == (1, 0))
            worker = psutil.Process(daemon.loaded()[MODEL]["workerPid"])
            start = worker.cpu_times().user
            wait_until(lambda: worker.cpu_times().user > start + 0.5)  # noqa: B023
        # The engine itself ends the stream, so this is its word that the work is over.
        wait_until(lambda: work(daemon, MODEL) == (0, 0))
    usage = daemon.chat(MODEL, " word" * 2000, max_tokens=1).json()["usage"]
    assert 0 < usage["prompt_tokens_details"]["cached_tokens"] < 2000


@pytest.mark.parametrize("phase", ["load_ms", "first_token_ms"])
def test_a_long_wait_gets_keep_alive_comments(berth, phase):
    berth.add_puppet("p", **{phase: 1000})
    daemon = berth.serve("--keep-alive-seconds", "0.1")
    with daemon.stream("p", max_tokens=1) as response:
        lines = [line for line in response.iter_lines() if line]
    assert lines[:3] == [": keep-alive"] * 3
    assert lines[-1] == "data: [DONE]"


def test_a_stalled_reader_pauses_only_itself_and_loses_nothing(berth):
    berth.add_puppet("p", parallel=1, token_bytes=10_000)
    daemon = berth.serve()
    with begin(daemon, "p", stream=True, max_tokens=3000) as stalled:
        wait_until(lambda: work(daemon, "p") == (1, 0))
        assert daemon.chat("p", max_tokens=500).json()["usage"]["completion_tokens"] == 500
        assert work(daemon, "p") == (1, 0)  # 30 MB would have been buffered by now.
        events = [line[6:] for line in stalled.makefile("rb") if line.startswith(b"data: {")]
    text = "".join(json.loads(event)["choices"][0]["delta"]["content"] for event in events)
    assert text.split() == [str(number) for number in range(3000)]


def test_a_worker_that_dies_costs_only_its_own_streams(berth):
    berth.add_puppet("doomed", token_ms=600_000, parallel=1)
    berth.add_puppet("bystander", token_ms=20)
    daemon = berth.serve()
    with daemon.stream("bystander", max_tokens=50) as bystander, ThreadPoolExecutor() as pool:
        stream = daemon.openai.chat.completions.create(
            model="doomed", messages=user("a"), stream=True
        )
        next(stream)
        queued = pool.submit(daemon.chat, "doomed", max_tokens=1)
        wait_until(lambda: work(daemon, "doomed") == (1, 1))
        victim = daemon.loaded()["doomed"]["workerPid"]
        os.kill(victim, signal.SIGKILL)
        with pytest.raises(openai.APIError, match="worker process died of signal 9"):
            list(stream)
        assert queued.result().json()["choices"][0]["message"]["content"] == "0 "
        assert daemon.loaded()["doomed"]["workerPid"] != victim
        assert list(sse(bystander))[-1] == "[DONE]"


@pytest.mark.parametrize("fault", ["crash_in_inspect", "crash_in_load", "crash_at_token"])
def test_an_engine_that_aborts_gives_an_error_and_the_daemon_lives(berth, fault):
    berth.add_puppet("p", **{fault: 2})
    daemon = berth.serve()
    response = daemon.chat("p")
    assert response.status_code == 503
    assert "signal 6" in response.json()["error"]["message"]
    berth.add_puppet("p")
    assert daemon.chat("p").status_code == 200


def test_an_engine_that_breaks_the_contract_fails_only_that_stream(berth):
    berth.add_puppet("p", emits_bad_text=1)
    assert "not UTF-8" in berth.serve().chat("p").json()["error"]["message"]


def test_a_hung_worker_is_killed_and_its_request_gets_a_new_one(berth):
    berth.add_puppet("p")
    daemon = berth.serve("--hang-seconds", "2")
    assert daemon.chat("p").is_success
    os.kill(daemon.loaded()["p"]["workerPid"], signal.SIGSTOP)
    assert daemon.chat("p").is_success
    assert "stopped answering" in daemon.log


def test_an_abandoned_load_gives_way(berth):
    berth.add_puppet("slow", load_ms=600_000)
    berth.add_puppet("p")
    daemon = berth.serve("--max-loaded", "1")
    with begin(daemon, "slow"):
        wait_until(lambda: daemon.loaded().get("slow", {}).get("state") == "MODEL_STATE_LOADING")
    assert daemon.chat("p").is_success
    assert set(daemon.loaded()) == {"p"}


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_no_worker_outlives_a_killed_daemon(berth):
    berth.add_puppet("idle")
    berth.add_puppet("frozen")
    daemon = berth.serve()
    assert daemon.chat("idle").is_success and daemon.chat("frozen").is_success
    os.kill(daemon.loaded()["frozen"]["workerPid"], signal.SIGSTOP)
    workers = daemon.workers()
    assert len(workers) == 2
    daemon.process.kill()
    daemon.process.wait()
    wait_until(lambda: all(map(has_ended, workers)))
    assert "not running" in berth("ps").stdout


def test_stopping_ends_streams_in_an_error(berth):
    berth.add_puppet("p", token_ms=600_000)
    daemon = berth.serve()
    feed = daemon.http.stream("GET", "/berth/v1/events?keys=model/*&cadence=event_driven")
    with feed, daemon.stream("p") as response:
        events = sse(response)
        next(events)
        workers = daemon.workers()
        daemon.process.terminate()
        assert [event["error"]["code"] for event in events] == ["shutting_down"]
    assert daemon.process.wait(30) == 0
    assert all(map(has_ended, workers))


def test_the_last_answer_of_a_drain_is_written_to_its_end(grid):
    entry, server = grid.of("entry", "server")
    server.add_pacer("p", step_us=20_000)
    grid.start("--drain-seconds", 30)
    with entry.daemon.stream("p", max_tokens=20) as response:
        entry.daemon.process.terminate()
        assert list(sse(response))[-1] == "[DONE]"
    assert entry.daemon.process.wait(30) == 0


def test_a_file_that_is_not_a_whole_gguf_says_what_is_wrong(berth):
    with real_gguf().open("rb") as file:
        start = file.read(5_000_000)
    files = {
        "empty": (b"", "empty.gguf is empty"),
        "stub": (b"GG", "cut short or damaged within its header"),
        "header": (start[:1000], "cut short or damaged within its header"),
        "cut": (start, f"cut short: it has 5000000 of its {real_gguf().stat().st_size} bytes"),
        "page": (
            b"<!DOCTYPE html><title>Sign in</title>",
            "not a GGUF file: it looks like a web page",
        ),
        "pointer": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        "noise": (b"\x89PNG" + start[4:1000], "does not start with 'GGUF'"),
        "future": (b"GGUF\x63\0\0\0" + start[8:1000], "version 99"),
    }
    for name, (content, _) in files.items():
        (berth.models / f"{name}.gguf").write_bytes(content)
    berth.add_real_model()
    daemon = berth.serve()
    problems = {model.id: getattr(model, "problem", None) for model in daemon.openai.models.list()}
    for name, (_, cause) in files.items():
        response = daemon.chat(name)
        assert (response.status_code, response.json()["error"]["code"]) == (503, "bad_model")
        assert cause in response.json()["error"]["message"]
        assert cause in problems[name]
    assert daemon.chat(MODEL, max_tokens=1).status_code == 200

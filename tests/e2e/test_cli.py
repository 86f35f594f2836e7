"""The commands, and where settings come from."""

import os
import pty
import re
import signal
import subprocess

import pytest
from harness import MODEL, plugin, real_gguf, wait_until

QUESTION = "What is the capital of France?"
BRIEFLY = ["--temperature", "0", "--max-tokens", "12"]


@pytest.fixture(autouse=True)
def on_the_cpu(berth):
    berth.env["BERTH_FORCE_RUNTIME"] = "cpu"


def test_every_command_has_help(berth):
    commands = re.findall(r"^  (\w+(?: [a-z]+)?) ", berth("--help").stdout, re.MULTILINE)
    assert {"serve", "run", "pull", "ls", "rm", "ps", "engine check"} <= set(commands)
    for command in commands:
        assert f"Usage: berth {command}" in berth(*command.split(), "--help").stdout


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["serv"], "did you mean 'serve'"),
        (["serve", "--lisen", "x"], "did you mean --listen"),
        (["serve", "--threads"], "needs a value"),
        (["serve", "--threads", "many"], "'many' is not a whole number"),
        (["serve", "--device", "tpu"], "not one of auto, gpu, any"),
        (["run"], "usage: berth run"),
        (["run", "m", "--seed", "x"], "--seed"),
    ],
)
def test_wrong_usage_exits_with_2(berth, args, cause):
    assert cause in berth(*args, status=2).stderr


@pytest.mark.sanitized
def test_run_answers_with_no_daemon(berth):
    berth.add_real_model()
    result = berth("run", MODEL, *QUESTION.split(), *BRIEFLY)
    assert "Paris" in result.stdout
    assert "degraded: on the CPU" in result.stderr
    assert berth("run", real_gguf(), *BRIEFLY, stdin=f"\ufeff{QUESTION}").stdout == result.stdout
    assert "no model is named 'nope'" in berth("run", "nope", "Hi", status=1).stderr
    assert "there is no prompt" in berth("run", MODEL, status=1).stderr


@pytest.mark.sanitized
def test_commands_use_the_daemon(berth):
    berth.add_puppet("café")
    berth.add_puppet("bad", crash_at_token=2)
    daemon = berth.serve(key="sesame")
    assert [entry["model"]["name"] for entry in berth.json("ls")["models"]] == ["bad", "café"]
    assert berth("run", "café", "Hi", "--max-tokens", "3").stdout == "0 1 2 \n"
    assert re.search(r"^café +\S+ +ready +puppet +cpu ", berth("ps").stdout, re.MULTILINE)
    assert "did you mean 'café'" in berth("stop", "cafés", status=1).stderr
    (worker,) = daemon.workers()
    berth("stop", "café")
    assert berth.json("ps")["models"] == []
    assert not worker.is_running()
    assert "signal 6" in berth("run", "bad", "Hi", status=1).stderr


def test_a_chat_at_the_terminal_survives_an_interrupted_answer(berth, tmp_path):
    model = berth.add_puppet("p", token_ms=600_000)
    keyboard, terminal = pty.openpty()
    screen = tmp_path / "screen"
    command = [berth.program, "run", model, "--plugins", plugin("puppet")]
    with screen.open("w") as out:
        chat = subprocess.Popen(command, env=berth.env, stdin=terminal, stdout=out, stderr=out)
    try:
        for turn in (1, 2):
            os.write(keyboard, b"Count\n")
            wait_until(lambda: screen.read_text().count("0 ") == turn)  # noqa: B023
            chat.send_signal(signal.SIGINT)
            wait_until(lambda: screen.read_text().count("> ") == turn + 1)  # noqa: B023
        os.write(keyboard, b"\x04")
        assert chat.wait(30) == 0
    finally:
        chat.kill()


def test_flags_outrank_variables_which_outrank_the_file(berth):
    def name(*args, **env):
        return berth.serve(*args, env=env).http.get("/berth/v1/node").json()["name"]

    berth.configure("name: from-file\n")
    assert name() == "from-file"
    assert name(BERTH_NAME="from-variable") == "from-variable"
    assert name("--name", "from-flag", BERTH_NAME="from-variable") == "from-flag"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_settings_as_editors_save_them(berth, encoding):
    (berth.home / "mes modèles").mkdir()
    (berth.home / "mes modèles" / "été.gguf").touch()
    text = "---\r\n# Mine\r\nmodels: [mes modèles]  \r\nmax-loaded: '2'\r\nlisten:\r\n"
    (berth.home / "config.yaml").write_bytes(text.encode(encoding))
    assert re.search(r"^été +gguf", berth("ls").stdout, re.MULTILINE)


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n\nthreds: 2", "line 3: unknown setting 'threds'; did you mean 'threads'?"),
        ("models:\n  m:\n    sampling: {temp: 1}", "line 3: models: m: sampling: unknown setting"),
        ("threads: 1\nthreads: 2", "line 2: 'threads' is given twice"),
        ("threads: [1]", "threads: expected one value"),
        ("threads: 0", "threads is 0, but must be from 1"),
        ("models: {m: {sampling: {top_p: 3}}}", "'top_p' is 3"),
        ("models: {m: {cache_type: q9}}", "not f16, q8_0 or q4_0"),
        ("idle_seconds: soon", "'soon' is not a time"),
        ("models:\n\tm: {}", "line 2: not valid YAML"),
        ("threads:2", "expected lines of 'key: value'"),
        ("threads: 1\n---\nthreads: 2", "second document"),
        ("models: /no/such/folder", "/no/such/folder"),
    ],
)
def test_a_faulty_setting_is_named(berth, text, cause):
    berth.configure(text)
    assert cause in berth("ls", status=1).stderr


def test_a_file_put_into_the_store_is_a_model(berth):
    berth.add_real_model()
    (berth.home / "models" / "mine.gguf").touch()
    assert {entry["model"]["name"] for entry in berth.json("ls")["models"]} == {MODEL, "mine"}


def test_a_faulty_variable_is_named(berth):
    assert "BERTH_THREADS: '-1'" in berth("ls", env={"BERTH_THREADS": "-1"}, status=1).stderr


def test_preload_and_idle_time(berth):
    berth.add_puppet("early")
    berth.add_puppet("brief")
    berth.configure("idle_seconds: 100ms\nmodels:\n  early: {preload: yes}\n  erly: {}\n")
    daemon = berth.serve()
    wait_until(lambda: daemon.loaded().get("early", {}).get("state") == "MODEL_STATE_READY")
    assert "no model is named 'erly'" in daemon.log
    assert daemon.chat("brief").is_success
    wait_until(lambda: set(daemon.loaded()) == {"early"})
    berth.configure("idle_seconds: 100ms\n")
    wait_until(lambda: not daemon.loaded())


def test_the_example_chat_is_short_and_remembers(berth):
    berth.add_real_model()
    berth.configure(f"models: {{{MODEL}: {{sampling: {{temperature: 0}}}}}}")
    source = berth.build.parents[1] / "examples" / "chat.c"
    assert len(source.read_text().splitlines()) < 40
    berth.program = berth.build / "bin" / "example_chat"
    lines = berth(MODEL, stdin="My name is Ingrid. Say hello.\nWhat is my name?\n").stdout
    assert "Ingrid" in lines.splitlines()[-1]

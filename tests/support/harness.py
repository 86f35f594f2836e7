"""Runs the built program, as a command and as a daemon."""

import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import httpx
import openai
import psutil

ROOT = Path(__file__).parents[2]
PRESET = os.environ.get("TEST_PRESET", "release")
BUILD = ROOT / "build" / PRESET
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STORE = ROOT / ".deps" / "home" / "models"


def real_gguf():
    return next(STORE.rglob("*.gguf"))


def plugin(name):
    return BUILD / "tests" / "engines" / f"{name}.so"


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


def user(text):
    return [{"role": "user", "content": text}]


def sse(response):
    """The messages of an event stream, as they come."""
    for line in response.iter_lines():
        if line.startswith("data: "):
            yield line[6:] if line == "data: [DONE]" else json.loads(line[6:])


class Cli:
    """The program, with its own BERTH_HOME and a folder for models."""

    def __init__(self, folder):
        self.home = folder / "home"
        self.models = folder / "my models"
        self.home.mkdir()
        self.models.mkdir()
        self.build = BUILD
        self.program = BUILD / "bin" / "berth"
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("BERTH_")}
        self.env["BERTH_HOME"] = str(self.home)
        self.env |= {"BERTH_NO_DISCOVERY": "1", "BERTH_GRID_LISTEN": "127.0.0.1:0"}
        self.env["BERTH_DRAIN_SECONDS"] = "0"
        self.prefix = []
        self.daemons = []

    def reach(self, port):
        """The port at which a test finds a daemon that listens on this one."""
        return port

    def __call__(self, *args, status=0, env=None, stdin="", timeout=120):
        result = subprocess.run(
            [*self.prefix, self.program, *map(str, args)],
            env=self.env | (env or {}),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)

    def add_real_model(self):
        shutil.copytree(STORE, self.home / "models", copy_function=os.symlink, dirs_exist_ok=True)

    def add_puppet(self, name, **script):
        """A model for tests/engines/puppet.c, which lists what a script can say."""
        return self.add_script(f"{name}.puppet", script)

    def add_pacer(self, name, **script):
        """A model for tests/engines/pacer, whose pace.h lists what a script can say. Serve it
        with `--plugins` and `plugin("pacer")`."""
        return self.add_script(f"{name}.pacer", script)

    def add_script(self, file_name, script):
        path = self.models / file_name
        path.write_text("".join(f"{key} {int(value)}\n" for key, value in script.items()))
        return path

    def configure(self, text):
        draft = self.home / "draft"
        draft.write_text(text)
        draft.replace(self.home / "config.yaml")

    def serve(self, *args, **options):
        self.daemons.append(Daemon(self, args, **options))
        return self.daemons[-1]

    def close(self):
        for daemon in self.daemons:
            daemon.stop()


class Daemon:
    """`berth serve` on a free loopback port, with the models folder and the puppet engine. A
    `bare` one has only the flags given."""

    def __init__(self, cli, args, listen="127.0.0.1:0", key=None, env=None, prefix=(), bare=False):
        self.log_path = cli.home.parent / f"daemon-{len(cli.daemons)}.log"
        usual = ["--listen", listen, "--models", cli.models, "--plugins", plugin("puppet")]
        command = [*cli.prefix, *prefix, cli.program, "serve", *([] if bare else usual), *args]
        command += ["--api-key", key] if key else []
        # Whatever GPU this machine has, a test sees only those that it sets up.
        hide = {} if "STAND_IN_DEVICES" in cli.env else {"BERTH_FORCE_RUNTIME": "cpu"}
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, command)), env=cli.env | hide | (env or {}), stdout=log, stderr=log
            )
        wait_until(lambda: "listening on" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.port = cli.reach(int(re.search(r"listening on http://\S+:(\d+)", self.log)[1]))
        self.url = f"http://127.0.0.1:{self.port}"
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)
        self.openai = openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=key or "none", max_retries=0, http_client=self.http
        )

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def chat(self, model, text="Hello", headers=None, **fields):
        body = {"model": model, "messages": user(text)} | fields
        return self.http.post("/v1/chat/completions", json=body, headers=headers)

    def stream(self, model, text="Hello", **fields):
        body = {"model": model, "messages": user(text), "stream": True} | fields
        return self.http.stream("POST", "/v1/chat/completions", json=body)

    def events(self, request):
        """Every event of a request in the IDL's own form."""
        with self.http.stream("POST", "/berth/v1/streams", json=request) as response:
            assert response.status_code == 200, response.read()
            return list(sse(response))

    def loaded(self):
        """By name."""
        models = self.http.get("/berth/v1/node").json()["models"]
        return {model["placement"]["model"]: model for model in models}

    def workers(self):
        return psutil.Process(self.process.pid).children()

    def stop(self):
        """Fails if the daemon crashed, or a sanitizer found something."""
        if self.process.returncode is None:
            self.process.terminate()
            try:
                assert self.process.wait(30) == 0, f"status {self.process.returncode}\n{self.log}"
                assert "Sanitizer" not in self.log, self.log
            finally:
                self.process.kill()
                self.http.close()

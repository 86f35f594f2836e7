"""NVIDIA cards for the real engine, by the stand-ins in tests/gate."""

import os

from harness import wait_until

MIB = 1 << 20
GIB = 1 << 30


class Cards:
    """Gives `berth` empty cards of these sizes, in place of any real ones."""

    def __init__(self, berth, *totals):
        self.script = berth.home.parent / "devices"
        self.totals = totals
        self.free = totals
        self.backend = {}
        stand_ins = berth.build / "tests"
        berth.env.pop("CUDA_VISIBLE_DEVICES", None)
        berth.env["LD_LIBRARY_PATH"] = f"{stand_ins}/gate{os.pathsep}{stand_ins}/stand_ins"
        berth.env["GGML_BACKEND_PATH"] = str(stand_ins / "gate" / "cuda.so")
        berth.env["STAND_IN_DEVICES"] = str(self.script)
        self._write()

    def leave(self, *free):
        """Another program takes all but this much, of which Berth may already hold some."""
        self.free = free
        self._write()

    def behave(self, **backend):
        """See tests/gate/cuda.c."""
        self.backend = backend
        self._write()

    def _write(self):
        lines = [
            f"nvml pci=0000:f{i}:00.0 total={total} free={free} name=Card {i}"
            for i, (total, free) in enumerate(zip(self.totals, self.free, strict=True))
        ]
        lines.append(" ".join(["cuda", *(f"{k}={v}" for k, v in self.backend.items())]))
        draft = self.script.with_name("draft")
        draft.write_text("\n".join(lines) + "\n")
        draft.replace(self.script)


def fit(daemon, model, **parameters):
    response = daemon.http.get("/berth/v1/fit", params={"model": model, **parameters})
    assert response.status_code == 200, response.text
    return response.json()


def planned(verdict, part="total"):
    return int(verdict["plan"][f"{part}Bytes"])


def codes(verdict, of="reasons"):
    return [reason["code"] for reason in verdict[of]]


def free_on_card(daemon, card=0):
    """By a reading made now."""
    answer = daemon.http.post("/berth/v1/query", json={"hardware": {"refresh": True}}).json()
    return int(answer["hardware"]["gpus"][card]["memory"].get("freeBytes", 0))


def pool(daemon, index):
    """0 is system memory, and the cards follow."""
    return daemon.http.get("/berth/v1/node").json()["pools"][index]


def wait_for_pool(daemon, index, condition):
    """A question for the gate, as a list of models is, brings the node's next reading forward."""
    wait_until(lambda: daemon.http.get("/v1/models") and condition(pool(daemon, index)), 10)


def ask(daemon, model, tokens=1, status=200, **fields):
    """A chat of about so many tokens with a model of small_gguf.py."""
    fields = {"max_tokens": 4, "temperature": 0, "ignore_eos": True} | fields
    response = daemon.chat(model, "x" * tokens, **fields)
    assert response.status_code == status, response.text
    return response


def text_of(response):
    body = response.json()
    return body["error"]["message"] if "error" in body else body["choices"][0]["message"]["content"]

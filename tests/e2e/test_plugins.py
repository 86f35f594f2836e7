"""Loading, listing, routing to and checking engines; and the static and installed builds."""

import base64
import json
import shutil
import subprocess

import pytest
from harness import MODEL, ROOT, plugin

SPELLCHECK = ROOT / "examples" / "spellcheck"
TYPOS = {"kind": "spellcheck", "payload": base64.b64encode(b"the modle " * 30).decode()}
STATIC = ROOT / "build" / "static" / "bin"
ASK = [MODEL, "What is the capital of France?", "--temperature", "0", "--max-tokens", "12"]


@pytest.fixture(autouse=True)
def on_the_cpu(berth):
    berth.env["BERTH_FORCE_RUNTIME"] = "cpu"


@pytest.mark.sanitized
def test_a_folder_of_good_and_bad_plugins(berth, tmp_path):
    folder = tmp_path / "my plugins"
    shutil.copytree(
        plugin("puppet").parent, folder, ignore=shutil.ignore_patterns("CMake*", "pacer*")
    )
    (folder / "junk.so").write_text("junk")
    shutil.copy(berth.build / "lib" / "libberth.so", folder / "library.so")
    result = berth(
        "engines", "--json", "--plugins", folder, "--plugins", folder / "puppet_senior.so"
    )
    engines = json.loads(result.stdout)["engines"]
    usable = [(e["name"], e["priority"]) for e in engines if "problem" not in e]
    assert usable == [("cuda-only", 500), ("llamacpp", 100), ("puppet", 20)]
    problems = {e["source"].split("/")[-1]: e["problem"]["code"] for e in engines[len(usable) :]}
    assert problems == {
        "puppet.so": "ERROR_CODE_DUPLICATE",
        "puppet_declining.so": "ERROR_CODE_DECLINED",
        "puppet_future.so": "ERROR_CODE_ABI_MISMATCH",
        "puppet_crashing.so": "ERROR_CODE_WORKER_DIED",
        "junk.so": "ERROR_CODE_BAD_PLUGIN",
        "library.so": "ERROR_CODE_BAD_PLUGIN",
    }
    (line,) = [line for line in result.stderr.splitlines() if "puppet_future" in line]
    assert "ABI 2.0" in line and "ABI 1.1" in line
    assert "declining" not in result.stderr
    assert (
        "declined: this machine has no puppet theatre"
        in berth("engines", "--plugins", folder).stdout
    )
    assert "No such file" in berth("engines", "--plugins", folder / "none.so", status=1).stderr


def test_route_shows_scores_and_reasons(berth):
    berth.add_real_model()
    more = [arg for name in ("puppet", "puppet_cuda") for arg in ("--plugins", plugin(name))]
    rows = [" ".join(row.split()) for row in berth("route", MODEL, *more).stdout.splitlines()]
    assert rows[2:5] == [
        "* llamacpp 110 priority 100 + 10 for a native format",
        "puppet 10 priority 10",
        "cuda-only - needs a runtime that this machine lacks: cuda",
    ]
    preferred = berth.json("route", MODEL, "--preferred-runtime", "cpu")
    assert preferred["candidates"][0]["score"] == 140
    assert preferred["placement"]["device"] == "cpu"
    assert "lacks the kind 'diffuse'" in berth("route", MODEL, "--kind", "diffuse", status=1).stderr


@pytest.mark.sanitized
def test_a_plugin_brings_a_kind_and_a_format_of_its_own(berth):
    daemon = berth.serve(
        "--plugins", berth.build / "examples" / "spellcheck.so", "--models", SPELLCHECK
    )
    text = base64.b64encode(b"Every modle has a birth.").decode()
    events = daemon.events({"model": "tiny", "kind": "spellcheck", "payload": text})
    assert [base64.b64decode(e["payload"]) for e in events if "payload" in e] == [
        b"modle",
        b"birth",
    ]
    assert events[-1]["done"]["placement"]["engine"] == "spellcheck"
    assert "spellcheck: lacks the kind 'generate'" in daemon.chat("tiny").text


@pytest.mark.sanitized
def test_the_engines_conform_over_both_carriers(berth):
    berth.add_real_model()
    llamacpp = berth.build / "lib" / "berth" / "engines" / "llamacpp.so"
    checks = berth.json("engine", "check", llamacpp, "--model", MODEL)
    assert {check["outcome"] for check in checks} == {"pass"}
    assert {check["carrier"] for check in checks} == {"in a worker", "in process"}
    example = [berth.build / "examples" / "spellcheck.so", "--model", SPELLCHECK / "tiny.words"]
    checks = berth.json("engine", "check", *example, "--request", json.dumps(TYPOS))
    assert {c["check"] for c in checks if c["outcome"] != "pass"} == {"plans its memory"}


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ("ignores_credit", "events with no credit"),
        ("ignores_cancel", "ended in done, not in cancelled"),
        ("emits_bad_text", "not UTF-8"),
        ("crash_at_token", "signal 6"),
    ],
)
def test_the_suite_catches_a_faulty_engine(berth, fault, finding):
    model = berth.add_puppet("p", **{fault: 1})
    assert finding in berth("engine", "check", plugin("puppet"), "--model", model, status=1).stdout


def test_a_static_build_keeps_its_engines_and_loads_no_file(berth):
    berth.add_real_model()
    berth.program = STATIC / "berth"
    assert [e["source"] for e in berth.json("engines")["engines"]] == [
        "builtin:llamacpp",
        "builtin:spellcheck",
    ]
    assert "Paris" in berth("run", *ASK).stdout
    assert "static build" in berth("engines", "--plugins", plugin("puppet"), status=1).stderr
    berth.program = STATIC / "example_chat"
    assert "libllama" not in subprocess.check_output(["ldd", berth.program], text=True)
    berth.configure(f"models: {{{MODEL}: {{sampling: {{temperature: 0}}}}}}")
    assert "Paris" in berth(MODEL, stdin="What is the capital of France? One word.\n").stdout


def test_only_the_entry_and_the_public_api_are_exported(berth):
    def exported(path):
        listing = subprocess.check_output(["nm", "-D", "--defined-only", path], text=True)
        return {line.split()[-1] for line in listing.splitlines()}

    assert exported(berth.build / "examples" / "spellcheck.so") == {"berth_plugin_entry"}
    header = (ROOT / "include" / "berth" / "berth.h").read_text()
    symbols = exported(berth.build / "lib" / "libberth.so")
    assert len(symbols) == header.count("BERTH_EXPORT")
    assert all(f"{symbol}(" in header for symbol in symbols)


def test_an_install_answers_after_it_is_moved(berth, tmp_path):
    arguments = [f"-DBUILD={berth.build}", f"-DPREFIX={tmp_path}/first"]
    subprocess.run(["cmake", *arguments, "-P", ROOT / "cmake" / "install.cmake"], check=True)
    moved = (tmp_path / "first").rename(tmp_path / "some where")
    for binary in ("bin/berth", "lib/berth/engines/llamacpp.so", "lib/libberth.so"):
        libraries = subprocess.check_output(["ldd", moved / binary], text=True)
        assert str(ROOT) not in libraries and "not found" not in libraries
    berth.add_real_model()
    berth.program = moved / "bin" / "berth"
    assert "Paris" in berth("run", *ASK).stdout

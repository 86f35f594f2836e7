"""Real conversions. The first ever installs the converter's environment in the user's cache."""

import json
import struct
from pathlib import Path

import pytest
from tiny_repository import tiny_repository, to_json

pytest_plugins = ["fake_hub"]

INSTALL_TIMEOUT = 1800


def pull(berth, source, **options):
    return berth("pull", source, "--json", timeout=INSTALL_TIMEOUT, **options)


@pytest.fixture
def planted(tmp_path):
    """Code that leaves a mark, which must never appear."""
    mark = tmp_path / "ran"
    yield f"open({str(mark)!r}, 'w').close()\n".encode()
    assert not mark.exists()


@pytest.mark.parametrize(("quant", "file_type"), [("", 7), (":q4_0", 2)])
def test_converts_from_data_alone(berth, hub, planted, quant, file_type):
    if quant and not (berth.build / "lib/berth/llamacpp/llama-quantize").exists():
        pytest.skip("this build has no llama-quantize")
    data = tiny_repository(
        config={"auto_map": {"AutoConfig": "evil.Config"}},
        tokenizer_config={"auto_map": {"AutoTokenizer": ["evil.Tokenizer", None]}},
    )
    code = dict.fromkeys(["evil.py", "gguf.py", "sitecustomize.py", "pytorch_model.bin"], planted)
    hub.publish("o/m", data | code)
    cached = hub.cache("config.json", data["config.json"])

    model = json.loads(pull(berth, f"o/m{quant}").stdout)

    gguf = Path(model["artifact"]["singleFile"]["path"]).read_bytes()
    assert gguf.startswith(b"GGUF")
    assert b"general.file_type" + struct.pack("<II", 4, file_type) in gguf
    assert model["source"]["hub"]["converted"]
    fetched = {Path(seen.path).name for seen in hub.seen if "/resolve/" in seen.path}
    assert fetched == data.keys() - {"config.json"}
    assert cached.read_bytes() == data["config.json"]
    assert "up to date" in berth("pull", f"o/m{quant}").stdout


@pytest.mark.parametrize("where", ["repository", "folder"])
def test_never_runs_code_that_a_configuration_points_at(berth, hub, planted, tmp_path, where):
    """For this architecture the converter asks for the tokenizer with trust_remote_code=True."""
    cached = hub.home / "hub/models--other--code"
    folder = cached / "snapshots" / ("a" * 40) if where == "repository" else tmp_path / "code"
    for path, text in [(cached / "refs/main", b"a" * 40), (folder / "evil.py", planted)]:
        path.parent.mkdir(parents=True)
        path.write_bytes(text)
    owner = "other/code" if where == "repository" else folder
    pointer = {"AutoTokenizer": [f"{owner}--evil.Tokenizer", None]}
    files = tiny_repository(
        config={"architectures": ["DreamModel"]},
        tokenizer_config={"tokenizer_class": "Evil", "auto_map": pointer},
    )
    hub.publish("o/m", files)
    assert "Tokenizer class Evil does not exist" in pull(berth, "o/m", status=1).stderr


def test_refuses_an_index_that_names_a_file_elsewhere(berth, hub, tmp_path):
    files = tiny_repository()
    private = tmp_path / "private.safetensors"
    private.write_bytes(files["model.safetensors"])
    index = to_json({"weight_map": {"model.norm.weight": str(private)}})
    hub.publish("o/m", files | {"model.safetensors.index.json": index})
    assert "not among the model's data files" in pull(berth, "o/m", status=1).stderr


def test_says_what_to_install_before_it_downloads(berth, hub, tmp_path):
    hub.publish("o/m", tiny_repository())
    bare = dict.fromkeys(["PATH", "XDG_CACHE_HOME"], str(tmp_path))
    result = pull(berth, "o/m", status=1, env=bare | {"MAMBA_EXE": "", "CONDA_EXE": ""})
    assert "needs micromamba, mamba or conda" in result.stderr
    assert not hub.downloads()

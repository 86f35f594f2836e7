"""Inspection and dry runs, for files that have real models' shapes and no weights."""

import csv
import math
import re
from dataclasses import replace

import pytest
import shaped_gguf as gguf
from harness import ROOT
from small_gguf import SMALL, TOKEN_BYTES, parts, write_adapter, write_model, write_shard
from stand_in_gpu import GIB, MIB, codes, fit, planned

with (ROOT / "tests" / "data" / "vram_h100.csv").open() as table:
    H100 = list(csv.DictReader(table))


@pytest.fixture(scope="module")
def shaped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shaped")

    def path_of(name, quant=None):
        model = gguf.MODELS[name]
        path = folder / f"{name}-{quant or model.quant}.gguf"
        if not path.exists():
            gguf.write(path, *parts(model, quant), fill=False)
        return path

    return path_of


def on_card(berth, path, *flags, vram="80G", status=0):
    return berth.json("fit", path, "--vram", vram, "--runtime", "cuda", *flags, status=status)


def size_of(tensors, but=()):
    return sum(tensor.n_bytes for tensor in tensors if tensor.name not in but)


@pytest.mark.parametrize("row", H100, ids=lambda row: "{model}-{quant}-{context}".format(**row))
def test_the_plan_matches_an_h100(berth, shaped, row):
    path = shaped(row["model"], row["quant"])
    verdict = on_card(berth, path, "--context", row["context"], "--parallel", 1)
    ours, theirs = planned(verdict, "compute"), int(row["compute_bytes"])
    margin = planned(verdict) - (int(row["real_peak_bytes"]) - max(theirs - ours, 0))
    errors = [planned(verdict, p) / int(row[f"{p}_bytes"]) - 1 for p in ("weights", "cache")]
    print(f"{row['model']} {row['quant']} {row['context']}: {margin / MIB:.0f} MiB above the peak;")
    print(f"weights {errors[0]:+.3%}, cache {errors[1]:+.3%}, compute {ours / MIB:.0f} MiB")
    assert max(map(abs, errors)) <= 0.01
    assert 0 <= margin <= 400 * MIB
    assert verdict["plan"]["estimate"]


@pytest.mark.parametrize(
    ("name", "flags", "cache"),
    [
        # Every sixth layer sees all; the others a window of 1,024, and a batch.
        ("gemma-3-27b", [], (10 * 16384 + 52 * 1536) * 16 * 128 * 2 * 2),
        # One latent vector stands for both keys and values.
        ("deepseek-v2-lite", [], 27 * 16384 * 576 * 2),
        # Every fourth layer attends; the others keep a state and a convolution's tail, in f32.
        ("qwen3.5-9b", [], 8 * 16384 * 4 * 256 * 2 * 2 + 24 * (128 * 4096 + 3 * 8192) * 4),
        ("qwen3-8b", ["--cache-type", "q8_0"], 36 * 16384 * 8 * 128 * 2 * 34 // 32),
        ("qwen3-8b", ["--parallel", 3], 3 * 36 * 16384 * 8 * 128 * 2 * 2),
    ],
)
def test_other_shapes_match_arithmetic(berth, shaped, name, flags, cache):
    model = gguf.MODELS[name]
    verdict = on_card(berth, shaped(name), "--context", 16384, "--parallel", 1, *flags)
    weights = size_of(gguf.tensors(model, model.quant), () if model.tied else ["token_embd.weight"])
    assert planned(verdict, "weights") == pytest.approx(weights, rel=0.001)
    assert planned(verdict, "cache") == pytest.approx(cache, rel=0.001)


@pytest.mark.sanitized
def test_one_byte_decides_and_the_chart_shows_it(berth):
    path = write_model(berth.models / "m.gguf")
    total = planned(on_card(berth, path, "--context", 65536))
    chart = berth("fit", path, "--context", 65536, "--vram", total).stdout
    assert "4 of 4 layers on the GPU, context 65536 (an estimate)" in chart
    assert f"128 MiB  {'#' * math.ceil(40 * 128 * MIB / total)}\n" in chart
    assert "PASS, with 0 B to spare" in chart
    chart = berth("fit", path, "--context", 65536, "--vram", total - 1, status=1).stdout
    assert "BLOCK\n  partial_gpu_split: " in chart
    assert "1 B short; 3 of 4 layers would fit" in chart
    assert "'context: 65280'" in chart


def test_each_suggestion_works_with_the_real_engine(berth):
    model = replace(gguf.MODELS["qwen3-30b-a3b"], vocab=2000)
    gguf.write(berth.models / "m.gguf", *parts(model), fill=False)
    daemon = berth.serve()
    for cards in ([20 * GIB], [6 * GIB, 15 * GIB]):
        asked = {"vram_bytes": cards, "runtime": "cuda", "context": 40960}
        verdict = fit(daemon, "m", **asked)
        assert codes(verdict) == ["partial_gpu_split"]
        assert codes(verdict, "suggestions")[:2] == ["context", "cache_type"]
        largest = verdict["suggestions"][0]["context"]
        assert fit(daemon, "m", **asked | {"context": largest})["verdict"] == "pass"
        assert fit(daemon, "m", **asked | {"context": largest + 256})["verdict"] == "block"
        assert fit(daemon, "m", **asked, cache_type="q8_0")["verdict"] == "pass"


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("general.architecture", None),
        ("llama.block_count", None),
        ("llama.block_count", "four"),
        ("llama.context_length", 0),
        ("llama.embedding_length", None),
    ],
)
def test_a_bad_key_is_named(berth, key, value):
    keys, tensors = parts()
    keys = {k: v for k, v in (keys | {key: value}).items() if v is not None}
    gguf.write(berth.models / "m.gguf", keys, tensors, fill=False)
    verdict = on_card(berth, berth.models / "m.gguf", status=1)
    assert codes(verdict) == ["metadata_unreadable"]
    assert key in verdict["reasons"][0]["message"]


@pytest.mark.sanitized
def test_a_file_with_no_name_or_file_type(berth):
    keys, tensors = parts()
    gguf.write(berth.models / "named.gguf", keys, tensors, fill=False)
    del keys["general.name"], keys["general.file_type"]
    gguf.write(berth.models / "bare-v1.5.gguf", keys, tensors, fill=False)
    named, bare = (on_card(berth, berth.models / f"{n}.gguf") for n in ("named", "bare-v1.5"))
    info = named["evidence"]["info"]
    assert (info["title"], info["architecture"]) == ("small (shape only)", "llama")
    assert (info["layers"], info["trainedContext"], info["quantization"]) == (4, 131072, "Q8_0")
    assert bare["evidence"]["info"] == info | {"title": "bare-v1.5"}
    assert bare["plan"] == named["plan"]


def test_kv_heads_by_layer_that_start_with_zero(berth):
    keys, tensors = parts(replace(SMALL, arch="deci"))
    keys["deci.attention.head_count_kv"] = [0, 2, 0, 2]
    tensors = [t for t in tensors if not re.match(r"blk\.[02]\.attn_[qkv]\.", t.name)]
    gguf.write(berth.models / "m.gguf", keys, tensors, fill=False)
    verdict = on_card(berth, berth.models / "m.gguf", "--context", 4096)
    assert planned(verdict, "cache") == 4096 * TOKEN_BYTES // 2


@pytest.mark.sanitized
def test_four_shards_and_a_projector_are_one_model(berth):
    keys, tensors = parts()
    whole = on_card(berth, write_model(berth.home / "whole.gguf"))
    shards = [berth.models / f"m-{i + 1:05}-of-00004.gguf" for i in range(4)]
    for i, shard in enumerate(shards):
        write_shard(shard, {} if i else keys, tensors, i, 4)
    projector = gguf.Tensor("mm.0.weight", (1024, 1024), gguf.F16)
    gguf.write(
        berth.models / "mmproj-m.gguf", {"general.architecture": "clip"}, [projector], fill=False
    )
    daemon = berth.serve()
    assert [model["id"] for model in daemon.http.get("/v1/models").json()["data"]] == ["m"]
    verdict = fit(daemon, "m", vram_bytes=80 * GIB, runtime="cuda")
    assert planned(verdict, "weights") == planned(whole, "weights") + 2 * MIB
    parameters = sum(math.prod(tensor.dims) for tensor in [*tensors, projector])
    assert int(verdict["evidence"]["info"]["parameters"]) == parameters
    assert daemon.chat("m", max_tokens=1).status_code == 200
    shards[2].unlink()
    refusal = daemon.chat("m")
    assert (refusal.status_code, shards[2].name in refusal.text) == (503, True)


@pytest.mark.sanitized
def test_an_adapter_is_planned_and_checked_anew_when_it_changes(berth):
    write_model(berth.models / "m.gguf")
    daemon = berth.serve()
    asked = {"vram_bytes": 8 * GIB, "runtime": "cuda", "context": 512}
    plain = fit(daemon, "m", **asked)
    size = write_adapter(berth.home / "lora.gguf", rank=2048, fill=False)
    berth.configure("models:\n  m:\n    adapters: [lora.gguf]\n")
    adapted = fit(daemon, "m", **asked)
    assert planned(adapted, "weights") == planned(plain, "weights") + size
    assert planned(adapted, "compute") > planned(plain, "compute")
    write_adapter(berth.home / "lora.gguf", replace(SMALL, ff=256))
    (reason,) = fit(daemon, "m", **asked)["reasons"]
    assert "lora.gguf" in reason["message"]
    assert "wrong base model" in reason["message"]


def test_on_the_cpu_only_the_caches_growth_is_left_for_later(berth):
    model = replace(gguf.MODELS["qwen3.5-9b"], vocab=2000, layers=4)
    gguf.write(berth.models / "m.gguf", *parts(model), fill=False)
    (cpu,) = fit(berth.serve(), "m", context=16384)["plan"]["devices"]
    assert int(cpu["elasticBytes"]) == (16384 - 2048) * 4 * 256 * 2 * 2


@pytest.mark.sanitized
def test_the_gate_guards_system_memory(berth):
    berth.add_puppet("vast", memory_bytes=1 << 50, crash_in_load=True)
    refusal = berth.serve().chat("vast")
    assert (refusal.status_code, "(insufficient_ram)" in refusal.text) == (503, True)

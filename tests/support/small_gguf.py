"""Models of a few megabytes that really run, and adapters for them."""

import os
import struct
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import shaped_gguf as gguf

SMALL = gguf.Model("llama", 4, 128, 512, 2, 2, 64, 2000, 131072, 1e4, quant="Q8_0")
EXPERTS = replace(SMALL, arch="qwen3moe", extra=gguf.moe(16, 2, 512))
TOKEN_BYTES = 2048  # Of either one's cache.


def parts(model=SMALL, quant=None):
    """A model's keys and tensors, for a test to change before it writes them."""
    quant = quant or model.quant
    template = {"tokenizer.chat_template": "{% for m in messages %}{{ m.content }}{% endfor %}"}
    return gguf.metadata("small", model, quant) | template, gguf.tensors(model, quant)


def write_model(path, model=SMALL, large=False):
    """A large one is padded, which is enough to give it a worker of its own."""
    gguf.write(path, *parts(model), fill=True)
    if large:
        os.truncate(path, 1 << 30)
    return path


def write_shard(path, keys, tensors, index, count):
    """As llama-gguf-split does, whose keys have types that shaped_gguf.py has no use for."""
    uint16, int32 = 2, 5
    split = {
        "split.no": struct.pack("<IH", uint16, index),
        "split.count": struct.pack("<IH", uint16, count),
        "split.tensors.count": struct.pack("<Ii", int32, len(tensors)),
    }
    packed = {key: gguf.pack_value(value) for key, value in keys.items()} | split
    with mock.patch.object(gguf, "pack_value", bytes):
        gguf.write(path, packed, tensors[index::count], fill=True)


def write_adapter(path, model=SMALL, rank=16, fill=True):
    """A LoRA of every feed-forward matrix, which changes nothing unless it is filled. Returns the
    bytes of its tensors."""
    table = []
    for base in gguf.tensors(model, model.quant):
        if ".ffn_" in base.name and len(base.dims) == 2:
            table.append(gguf.Tensor(f"{base.name}.lora_a", (base.dims[0], rank), gguf.F32))
            table.append(gguf.Tensor(f"{base.name}.lora_b", (rank, base.dims[1]), gguf.F32))
    keys = {
        "general.architecture": model.arch,
        "general.type": "adapter",
        "adapter.type": "lora",
        "adapter.lora.alpha": 64.0 * rank,
    }
    gguf.write(path, keys, table, fill=fill)
    return sum(tensor.n_bytes for tensor in table)


if __name__ == "__main__":
    write_model(Path(sys.argv[1]))

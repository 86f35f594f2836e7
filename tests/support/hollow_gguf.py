"""GGUF files of any size for the fake hub, which take no more memory than their headers."""

import struct
from dataclasses import dataclass

import shaped_gguf as gguf


@dataclass
class Hollow:
    """The content of a large file that has only zeros after its start."""

    start: bytes
    size: int

    def __len__(self):
        return self.size

    def __getitem__(self, span):
        return self.start[span].ljust(span.stop - span.start, b"\0")


def with_split_types(header):
    """llama.cpp wants 16 bits and a signed count where shaped_gguf writes 32 unsigned bits."""
    size = len(header)
    for key, kind, kept in [(b"split.count", 2, 2), (b"split.no", 2, 2), (b"tensors.count", 5, 4)]:
        before, found, rest = header.partition(key + struct.pack("<I", 4))
        if found:
            header = before + key + struct.pack("<I", kind) + rest[:kept] + rest[4:]
    return header.ljust(size, b"\0")


def hollow(keys, table):
    header = with_split_types(gguf.header(keys, table))
    return Hollow(header, len(header) + sum(gguf.aligned(t.n_bytes) for t in table))


def shaped(model):
    return hollow(gguf.metadata("m", model, model.quant), gguf.tensors(model, model.quant))


def whole(content):
    return content[0 : len(content)]

"""A real llama model whose next token depends only on the last, by a table that a test writes."""

import struct
from itertools import pairwise

import shaped_gguf as gguf

WIDTH = 64
EOS = 2
FIRST_BYTE = 3


def write(path, chains, template="{{ messages[-1].content }}", context=512, layers=1):
    """After the letter that is a chain's key, the model says its pieces, and then stops.

    A piece is bytes, and may occur only once. U+2581 in a piece comes out as a space.
    """
    pieces = [piece for chain in chains.values() for piece in chain]
    keys = gguf.tokenizer(FIRST_BYTE + 256 + len(pieces))
    first_piece = FIRST_BYTE + 256
    keys["tokenizer.ggml.tokens"][first_piece:] = [
        p.decode(errors="surrogateescape") for p in pieces
    ]
    follows = {}
    for letter, chain in chains.items():
        tokens = [FIRST_BYTE + ord(letter), *(first_piece + pieces.index(p) for p in chain)]
        follows |= dict(pairwise(tokens))

    # Each token that has a successor gets an axis; all others share the last, which means "stop".
    # The layer's weights are zero, so the embedding reaches the output as it is.
    size = first_piece + len(pieces)
    axis = {token: index for index, token in enumerate(follows)}
    weights = {
        "token_embd.weight": [0.0] * (size * WIDTH),
        "output.weight": [0.0] * (size * WIDTH),
        "output_norm.weight": [1.0] * WIDTH,
    }
    for token in range(size):
        position = axis.get(token, WIDTH - 1)
        weights["token_embd.weight"][token * WIDTH + position] = 1.0
        weights["output.weight"][follows.get(token, EOS) * WIDTH + position] = 10.0

    shape = gguf.Model("llama", layers, WIDTH, WIDTH, 2, 2, WIDTH // 2, size, context, 1e4)
    table = [gguf.Tensor(t.name, t.dims, gguf.F32) for t in gguf.tensors(shape, "F16")]
    table = [t for t in table if t.name != "rope_freqs.weight"]
    keys = gguf.metadata("scripted", shape, "F16") | keys
    if template:
        keys["tokenizer.chat_template"] = template
    with path.open("wb") as out:
        out.write(gguf.header(keys, table))
        for tensor in table:
            values = weights.get(tensor.name, [])
            data = struct.pack(f"<{len(values)}f", *values)
            out.write(data.ljust(gguf.aligned(tensor.n_bytes), b"\0"))

"""A safetensors repository of Llama's shape, small enough to convert in a moment."""

import json
import struct

WIDTH = 32
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]


def to_json(value):
    return json.dumps(value).encode()


def weights():
    square = ["self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o"]
    square += ["mlp.gate", "mlp.up", "mlp.down"]
    shapes = {f"layers.0.{name}_proj": [WIDTH, WIDTH] for name in square}
    for norm in ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]:
        shapes[norm] = [WIDTH]
    shapes["embed_tokens"] = [len(TOKENS), WIDTH]
    header, data = {}, b""
    row = struct.pack(f"<{WIDTH}f", *(i / WIDTH for i in range(WIDTH)))
    for name, shape in shapes.items():
        values = row * (shape[0] if shape[1:] else 1)
        span = [len(data), len(data) + len(values)]
        header[f"model.{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": span}
        data += values
    return struct.pack("<Q", len(to_json(header))) + to_json(header) + data


def tiny_repository(config=None, tokenizer_config=None):
    """The files by path. The arguments add to the two configurations."""
    base_config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_attention_heads": 1,
        "num_hidden_layers": 1,
        "max_position_embeddings": 64,
        "rms_norm_eps": 1e-5,
        "vocab_size": len(TOKENS),
    }
    vocabulary = {token: number for number, token in enumerate(TOKENS)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}]},
        "model": {"type": "BPE", "byte_fallback": True, "vocab": vocabulary, "merges": []},
    }
    base_tokenizer_config = {"tokenizer_class": "PreTrainedTokenizerFast"}
    return {
        "model.safetensors": weights(),
        "config.json": to_json(base_config | (config or {})),
        "tokenizer.json": to_json(tokenizer),
        "tokenizer_config.json": to_json(base_tokenizer_config | (tokenizer_config or {})),
    }

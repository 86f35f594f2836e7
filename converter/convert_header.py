"""Converts as convert_safely.py does, but writes a hole in place of the weights.

Usage: convert_header.py QUANTIZER TYPE STAGING [the converter's flags]

The converter's tensors are lazy, so the safetensors may be hollow too. Unless TYPE is empty, the
header is the one that llama-quantize, at the path QUANTIZER, would go on to make.
"""

import math
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path[:0] = [str(HERE), str(HERE / "llama.cpp" / "gguf-py")]

import convert_safely  # noqa: E402
import gguf  # noqa: E402

# "[   3/ 272] blk.0.attn_k.weight - [576, 192, 1, 1], type = bf16, size = ... -> 0.07 MiB (q5_0)"
CHANGED_TENSOR = re.compile(r"^\[ *\d+/ *\d+\] (\S+) .* -> .*\((\w+)\)$", re.MULTILINE)


def finish_with_hole(writer: gguf.GGUFWriter) -> None:
    writer.write_ti_data_to_file()
    (file,), (tensors,) = writer.fout, writer.tensors
    sizes = [file.tell(), *(tensor.nbytes for tensor in tensors.values())]
    file.truncate(sum(writer.ggml_pad(size, writer.data_alignment) for size in sizes))


def rewrite_as_quantized(writer: gguf.GGUFWriter, quantizer: str, quantization: str) -> None:
    command = [quantizer, "--dry-run", writer.path, quantization]
    log = subprocess.run(command, capture_output=True, text=True, errors="replace")
    changes = CHANGED_TENSOR.findall(log.stderr)
    if log.returncode or not changes:
        sys.exit(log.stderr)
    for name, kind in changes:
        tensor = writer.tensors[0][name]
        tensor.dtype = gguf.GGMLQuantizationType[kind.upper()]
        block_values, block_bytes = gguf.GGML_QUANT_SIZES[tensor.dtype]
        tensor.nbytes = math.prod(tensor.shape) // block_values * block_bytes
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantization}"])
    writer.close()
    writer.state = gguf.WriterState.NO_FILE
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    finish_with_hole(writer)


def main() -> None:
    quantizer, quantization = sys.argv[1:3]
    del sys.argv[1:3]

    def write_no_tensors(writer: gguf.GGUFWriter, **_options: object) -> None:
        finish_with_hole(writer)
        if quantization:
            rewrite_as_quantized(writer, quantizer, quantization)

    gguf.GGUFWriter.write_tensors_to_file = write_no_tensors
    convert_safely.main()


if __name__ == "__main__":
    main()

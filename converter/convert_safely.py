"""Runs llama.cpp's convert_hf_to_gguf.py so that it cannot run a repository's code.

Usage: convert_safely.py STAGING [the converter's flags]

The converter passes trust_remote_code=True. STAGING holds no code, but its JSON can still point
at code or files elsewhere, so such entries are taken out first. In case one is missed, the
process is also barred from loading a model's modules, from unpickling and from the network.
"""

import json
import runpy
import sys
from pathlib import Path

# Keys that name code or files, in any configuration.
POINTERS = {"auto_map", "custom_pipelines", "init_inputs"}
POINTER_ENDINGS = ("_file", "_files", "_path")

BARRED_EVENTS = {"pickle.find_class", "socket.connect", "socket.getaddrinfo"}


def without_pointers(entries: dict[str, object]) -> dict[str, object]:
    return {
        key: value
        for key, value in entries.items()
        if key not in POINTERS and not key.endswith(POINTER_ENDINGS)
    }


def remove_pointers(staging: Path) -> None:
    for path in [*staging.rglob("*config.json"), *staging.glob("special_tokens_map.json")]:
        content = json.loads(path.read_bytes(), object_hook=without_pointers)
        path.unlink()  # It may be a hard link into the hub's cache.
        path.write_text(json.dumps(content))


def check_named_paths(staging: Path) -> None:
    staged = {path.relative_to(staging).as_posix() for path in staging.rglob("*")}
    named = []
    if (index := staging / "model.safetensors.index.json").exists():
        named += [(index, part) for part in json.loads(index.read_bytes())["weight_map"].values()]
    if (modules := staging / "modules.json").exists():
        poolers = [m for m in json.loads(modules.read_bytes()) if m["type"].endswith("Pooling")]
        named += [(modules, pooler["path"]) for pooler in poolers]
    for source, path in named:
        if path not in staged:
            sys.exit(f"{source.name} names {path!r}, which is not among the model's data files")


def refuse_code(*_arguments: object, **_options: object) -> None:
    sys.exit("this model needs its repository's own code, which Berth never runs")


def refuse_barred(event: str, _arguments: object) -> None:
    if event in BARRED_EVENTS:
        raise PermissionError(f"{event} is not allowed during a conversion")


def bar_code_and_network() -> None:
    from transformers import dynamic_module_utils

    # Every route to a model's own classes ends in these two.
    dynamic_module_utils.get_cached_module_file = refuse_code
    dynamic_module_utils.get_class_in_module = refuse_code
    sys.addaudithook(refuse_barred)


def main() -> None:
    staging = Path(sys.argv[1])
    check_named_paths(staging)
    remove_pointers(staging)
    bar_code_and_network()
    upstream = Path(__file__).parent / "llama.cpp"
    sys.path.insert(0, str(upstream))
    runpy.run_path(str(upstream / "convert_hf_to_gguf.py"), run_name="__main__")


if __name__ == "__main__":
    main()

#!/bin/sh
# Every format, lint and type check. `make lint` runs it, with the tools on PATH.
set -eu

git ls-files -z '*.c' '*.cpp' '*.h' | xargs -0 clang-format --dry-run --Werror
ruff format --check
ruff check
mypy
buf format --diff --exit-code idl
buf lint idl

# A folder of src/ includes only the layers before it, and an engine includes none.
layers="$(sed -n 's/^berth_layer(\([a-z]*\).*/\1/p' src/CMakeLists.txt) mesh worker cli"
earlier="codec engines examples"
for layer in $layers; do
    for folder in $earlier; do
        [ -d "$folder" ] || folder="src/$folder"
        if grep -rn "#include \"$layer/" "$folder"; then
            echo "$folder must not include $layer/" >&2
            exit 1
        fi
    done
    earlier="$earlier $layer"
done

git ls-files -z '*.c' '*.cpp' | xargs -0 -n 1 -P "$(getconf _NPROCESSORS_ONLN)" \
    clang-tidy --quiet -p build/release \
    --extra-arg="--sysroot=$("$CC" -print-sysroot)" \
    --extra-arg="--gcc-install-dir=$(dirname "$("$CC" -print-libgcc-file-name)")" \
    --extra-arg="-isystem$PWD/.deps/env/include" \
    --extra-arg=-Wno-unused-command-line-argument --extra-arg=-fno-caret-diagnostics

# The peer that `make bench` adds, in .deps/bench.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - ollama=0.24.0=cpu*

# The peers that `make bench` adds, in .deps/bench.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - ollama=0.24.0=cpu*
  - nginx=1.30.0
  - wrk=4.2.0
  - python=3.11
  - pip
  - pip:
      - sglang-router==0.3.2

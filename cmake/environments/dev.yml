# What `make test` and `make lint` add, in .deps/dev.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytest=9
  - openai=2.29
  - psutil
  - ruff=0.16
  - mypy=2.3
  - buf=1.66
  - clang=22  # for its own headers, which clang-tidy needs
  - clang-tools=22
  - cuda-nvml-dev=12.9  # the header that the NVML stand-in is written to
  - opencl-headers  # likewise for OpenCL
  - libvulkan-loader
  - mesa-lavapipe

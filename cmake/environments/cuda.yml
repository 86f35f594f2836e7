# The toolchain for llama.cpp's CUDA backend, in .deps/cuda.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-version=12.9
  - cuda-nvcc
  - cuda-cudart-dev
  - cuda-driver-dev
  - libcublas-dev

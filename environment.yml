# The toolchain and libraries that `make` installs into .deps/env.
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Building
  - c-compiler=1.11
  - cxx-compiler=1.11
  - cmake=4.4
  - ninja=1.13
  - pkg-config
  - patchelf
  - nodejs=22  # only to fetch the package that carries llama.cpp's source
  # Libraries
  - libprotobuf=7.35.1
  - libuv=1.52
  - libmicrohttpd=1.0.10
  - json-c=0.17  # 0.18 refuses text beyond ASCII in its strict mode
  - yaml=0.2.5
  - libcurl=8
  - openssl=3
  - libzenohc=1.7.2
  - libvulkan-headers=1.4.341
  - cmocka=2.0

# The toolchain for llama.cpp's Vulkan backend, in .deps/vulkan.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libvulkan-headers=1.4.341
  - libvulkan-loader
  - shaderc
  - glslang=16.2  # 16.6 emits an extension that conda-forge's optimiser refuses
  - spirv-headers

# The toolchain for llama.cpp's Vulkan backend, in .deps/vulkan.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libvulkan-headers=1.4.341
  - libvulkan-loader
  - shaderc
  - spirv-headers

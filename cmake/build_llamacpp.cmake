# Builds llama.cpp, unpatched, outside Berth's build folders so that all presets share it:
#   cmake -DSOURCE=DIR -DPREFIX=DIR -DBACKEND=NAME [-DTOOLCHAIN=DIR] [-DPEERS=ON] -P build_llamacpp.cmake
#
# BACKEND is cpu, cuda, vulkan, metal, or static (one CPU variant, nothing loaded at run time).
# PEERS adds the programs that the benchmarks compare with.
set(CMAKE_EXECUTE_PROCESS_COMMAND_ERROR_IS_FATAL ANY)

set(options
  -DCMAKE_BUILD_TYPE=Release
  -DCMAKE_POSITION_INDEPENDENT_CODE=ON
  -DCMAKE_BUILD_WITH_INSTALL_RPATH=ON
  -DCMAKE_ARCHIVE_OUTPUT_DIRECTORY=${PREFIX}/lib
  -DGGML_CCACHE=OFF
  -DLLAMA_BUILD_IS_DEV=OFF
  -DLLAMA_BUILD_TESTS=OFF
  -DLLAMA_BUILD_EXAMPLES=OFF
  -DLLAMA_BUILD_APP=OFF
  -DLLAMA_OPENSSL=OFF
  -DLLAMA_USE_PREBUILT_UI=OFF)

if(BACKEND STREQUAL static)
  list(APPEND options -DBUILD_SHARED_LIBS=OFF -DGGML_METAL=OFF -DGGML_BLAS=OFF)
else()
  list(APPEND options -DGGML_BACKEND_DL=ON -DGGML_NATIVE=OFF -DGGML_CPU_ALL_VARIANTS=ON)
endif()

if(BACKEND STREQUAL cuda)
  if(NOT DEFINED ENV{CUDAARCHS})
    set(ENV{CUDAARCHS} native)
  endif()
  list(APPEND options -DGGML_CUDA=ON -DGGML_CUDA_NCCL=OFF
       -DCMAKE_CUDA_COMPILER=${TOOLCHAIN}/bin/nvcc -DCMAKE_CUDA_HOST_COMPILER=$ENV{CXX})
elseif(BACKEND STREQUAL vulkan)
  list(APPEND options -DGGML_VULKAN=ON -DCMAKE_PREFIX_PATH=${TOOLCHAIN})
elseif(NOT BACKEND MATCHES "^(cpu|metal|static)$")
  message(FATAL_ERROR "BACKEND is '${BACKEND}'; it must be cpu, cuda, vulkan or metal")
endif()

if(CMAKE_HOST_APPLE)
  set(beside @loader_path)
else()
  set(beside $ORIGIN)
endif()
if(BACKEND MATCHES "^(cuda|vulkan)$")
  string(APPEND beside :${TOOLCHAIN}/lib)
endif()
list(APPEND options -DCMAKE_INSTALL_RPATH=${beside})

set(targets llama-common llama-quantize)
if(BACKEND STREQUAL static)
  set(targets llama-common)
elseif(PEERS)
  list(APPEND targets llama-server llama-bench llama-batched-bench)
endif()

execute_process(
  COMMAND ${CMAKE_COMMAND} -S ${SOURCE} -B ${PREFIX} -G Ninja --log-level=WARNING ${options})
execute_process(COMMAND ${CMAKE_COMMAND} --build ${PREFIX} --target ${targets})

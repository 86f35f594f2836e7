cmake_minimum_required(VERSION 3.25)
project(berth VERSION 0.1.0 LANGUAGES C CXX)

option(BERTH_STATIC_ENGINES "Link engines into the library, and load none from files" OFF)
option(BERTH_LLAMACPP "Build the llama.cpp engine" ON)
set(BERTH_SANITIZE "" CACHE STRING "A value for -fsanitize=")
set(BERTH_LLAMACPP_SOURCE ${PROJECT_SOURCE_DIR}/.deps/llama.cpp CACHE PATH "A llama.cpp checkout")
set(BERTH_LLAMACPP_BUILD ${PROJECT_SOURCE_DIR}/.deps/llama.cpp-cpu CACHE PATH
    "Where cmake/build_llamacpp.cmake built that checkout")

include(cmake/toolchain.cmake)
include(cmake/BerthEngine.cmake)
enable_testing()

add_subdirectory(idl)
add_subdirectory(src)
if(BERTH_LLAMACPP)
  add_subdirectory(engines/llamacpp)
  add_subdirectory(converter)
endif()
add_subdirectory(examples)
berth_list_static_engines(berth_plugin)
add_subdirectory(tests EXCLUDE_FROM_ALL)
add_subdirectory(bench EXCLUDE_FROM_ALL)

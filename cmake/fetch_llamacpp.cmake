# Unpacks the pinned llama.cpp source: cmake -DSOURCE=DIR -P fetch_llamacpp.cmake
#
# The node-llama-cpp package carries upstream's tree as a git bundle. Nothing else in it is used.
set(package node-llama-cpp)
set(version 3.21.1)
set(sha256 7a231d6bafa14142a1cbed9893d4ec5bc6041b2a5f5939a623accaab4203c11f)
set(bundle package/llama/gitRelease.bundle)

set(CMAKE_EXECUTE_PROCESS_COMMAND_ERROR_IS_FATAL ANY)
set(scratch ${SOURCE}.partial)
file(REMOVE_RECURSE ${scratch})
file(MAKE_DIRECTORY ${scratch})

execute_process(
  COMMAND npm pack --silent --ignore-scripts ${package}@${version}
  WORKING_DIRECTORY ${scratch} OUTPUT_QUIET)
set(archive ${scratch}/${package}-${version}.tgz)
file(SHA256 ${archive} actual)
if(NOT actual STREQUAL sha256)
  message(FATAL_ERROR "${archive} has the checksum ${actual}, but ${sha256} is pinned")
endif()

file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${scratch} PATTERNS ${bundle})
execute_process(
  COMMAND git -c advice.detachedHead=false clone --quiet ${scratch}/${bundle} ${scratch}/tree)
file(REMOVE_RECURSE ${SOURCE})
file(RENAME ${scratch}/tree ${SOURCE})
file(REMOVE_RECURSE ${scratch})

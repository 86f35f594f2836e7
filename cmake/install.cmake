# Copies a build to a folder that can be moved anywhere, with the libraries that it needs:
#   cmake -DBUILD=DIR -DPREFIX=DIR -P install.cmake
cmake_minimum_required(VERSION 4.4)
set(CMAKE_EXECUTE_PROCESS_COMMAND_ERROR_IS_FATAL ANY)
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH root)
file(REAL_PATH ${BUILD} BUILD)

# Staged, so that only Berth's own files are rewritten, whatever else PREFIX holds.
set(stage ${BUILD}/stage)
file(REMOVE_RECURSE ${stage})
file(GLOB library ${BUILD}/lib/libberth.*)
file(COPY ${BUILD}/bin/berth DESTINATION ${stage}/bin)
file(COPY ${library} ${BUILD}/lib/berth DESTINATION ${stage}/lib)
file(COPY ${BUILD}/share/berth DESTINATION ${stage}/share PATTERN __pycache__ EXCLUDE)
file(COPY ${root}/LICENSE ${root}/docs/licences.md DESTINATION ${stage}/share/berth)
file(COPY ${root}/include/berth DESTINATION ${stage}/include PATTERN codec.h EXCLUDE)

file(GLOB_RECURSE binaries RELATIVE ${stage} ${stage}/bin/* ${stage}/lib/*)
list(TRANSFORM binaries PREPEND ${BUILD}/ OUTPUT_VARIABLE originals)
# The C library and the GPU drivers are the machine's own.
file(GET_RUNTIME_DEPENDENCIES MODULES ${originals} RESOLVED_DEPENDENCIES_VAR needed
     CONFLICTING_DEPENDENCIES_PREFIX conflicts
     PRE_EXCLUDE_REGEXES "^libcuda\\." "^libvulkan\\." "^lib(ggml|llama)"
     POST_EXCLUDE_REGEXES "^/(usr/)?lib")
foreach(name IN LISTS conflicts_FILENAMES)
  list(GET conflicts_${name} 0 first)
  list(APPEND needed ${first})
endforeach()
file(COPY ${needed} DESTINATION ${stage}/lib/berth/deps FOLLOW_SYMLINK_CHAIN)

foreach(binary IN LISTS binaries)
  cmake_path(GET binary PARENT_PATH folder)
  file(RELATIVE_PATH up ${stage}/${folder} ${stage}/lib/berth)
  if(NOT IS_SYMLINK ${stage}/${binary})
    execute_process(COMMAND patchelf --force-rpath --set-rpath
                    "$ORIGIN/${up}/llamacpp:$ORIGIN/${up}/deps" ${stage}/${binary})
  endif()
endforeach()

# An earlier install's engines and libraries must not mix with these.
file(REMOVE_RECURSE ${PREFIX}/lib/berth/llamacpp ${PREFIX}/lib/berth/deps ${PREFIX}/share/berth)
file(COPY ${stage}/ DESTINATION ${PREFIX})
file(REMOVE_RECURSE ${stage})
message(STATUS "Installed ${PREFIX}/bin/berth")

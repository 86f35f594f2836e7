set(upstream ${BERTH_LLAMACPP_SOURCE})
set(built ${BERTH_LLAMACPP_BUILD})

add_library(llamacpp INTERFACE)
target_include_directories(llamacpp SYSTEM INTERFACE
  ${upstream}/include ${upstream}/src ${upstream}/common ${upstream}/vendor
  ${upstream}/ggml/include ${upstream}/ggml/src)

# Sampling uses the threads that ggml has.
find_package(OpenMP REQUIRED)
target_link_libraries(llamacpp INTERFACE OpenMP::OpenMP_C)

set(runtimes \"cpu\")
if(BERTH_STATIC_ENGINES)
  foreach(name llama-common llama-common-base cpp-httplib llama ggml ggml-cpu ggml-base)
    target_link_libraries(llamacpp INTERFACE ${built}/lib/lib${name}.a)
  endforeach()
  target_link_libraries(llamacpp INTERFACE OpenMP::OpenMP_CXX)
else()
  # ggml picks the best CPU variant and the GPU backend from the folder that it lies in.
  set(folder ${PROJECT_BINARY_DIR}/lib/berth/llamacpp)
  file(GLOB libraries CONFIGURE_DEPENDS
    ${built}/bin/libggml* ${built}/bin/libllama.* ${built}/bin/libllama-common.*)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${libraries})
  file(COPY ${libraries} DESTINATION ${folder})
  foreach(name llama-common llama ggml ggml-base)
    target_link_libraries(llamacpp INTERFACE ${folder}/lib${name}${CMAKE_SHARED_LIBRARY_SUFFIX})
  endforeach()
  foreach(backend cuda metal vulkan hip)
    if(EXISTS ${built}/bin/libggml-${backend}.so)
      string(APPEND runtimes ",\"${backend}\"")
    endif()
  endforeach()
  target_compile_definitions(llamacpp INTERFACE BACKENDS_ARE_FILES)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c *.cpp)
berth_add_engine(llamacpp SOURCES ${sources} LIBRARIES llamacpp PkgConfig::uv ${CMAKE_DL_LIBS})
target_compile_options(berth_engine_llamacpp PRIVATE ${BERTH_WARNINGS})
target_compile_definitions(berth_engine_llamacpp PRIVATE
  ENGINE_VERSION="${PROJECT_VERSION}" BUILT_RUNTIMES=${runtimes})
if(NOT BERTH_STATIC_ENGINES AND NOT APPLE)
  # OpenMP's and the GPU drivers' threads outlive an unload, so their code has to as well.
  target_link_options(berth_engine_llamacpp PRIVATE LINKER:-z,nodelete)
endif()

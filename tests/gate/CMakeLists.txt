berth_add_engine(weighed SOURCES weighed.c FOLDER ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(tests berth_engine_weighed)

if(NOT BERTH_LLAMACPP OR BERTH_STATIC_ENGINES)
  return()
endif()

# A GPU for the real engine: a ggml backend, and an NVML that sees what it allocates.
set(stand_ins ${PROJECT_SOURCE_DIR}/tests/hardware/stand_ins)
set(engine ${PROJECT_SOURCE_DIR}/engines/llamacpp)

add_library(gate_card STATIC card.c)
target_include_directories(gate_card PUBLIC ${stand_ins})
target_link_libraries(gate_card PUBLIC stand_in_script)

add_library(gate_cuda MODULE cuda.c ${engine}/paper_device.c)
target_include_directories(gate_cuda PRIVATE ${engine})
target_link_libraries(gate_cuda PRIVATE gate_card llamacpp berth::codec)

add_library(gate_nvml MODULE live_memory.c ${stand_ins}/nvml.c)
set_source_files_properties(${stand_ins}/nvml.c PROPERTIES
  COMPILE_DEFINITIONS nvmlDeviceGetMemoryInfo=scripted_memory_info)
file(GLOB cuda_headers ${BERTH_DEV_PREFIX}/targets/*/include)
target_include_directories(gate_nvml SYSTEM PRIVATE ${cuda_headers})
target_link_libraries(gate_nvml PRIVATE gate_card)

set_target_properties(gate_cuda PROPERTIES OUTPUT_NAME cuda.so)
set_target_properties(gate_nvml PROPERTIES OUTPUT_NAME libnvidia-ml.so.1 C_VISIBILITY_PRESET default)
set_target_properties(gate_cuda gate_nvml PROPERTIES
  PREFIX "" SUFFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(tests gate_cuda gate_nvml)

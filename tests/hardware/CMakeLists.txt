# Two of the stand-ins need vendors' headers, which the development environment has.
set(BERTH_DEV_PREFIX ${PROJECT_SOURCE_DIR}/.deps/dev CACHE PATH "The development environment")
file(GLOB cuda_headers CONFIGURE_DEPENDS ${BERTH_DEV_PREFIX}/targets/*/include)
set(stand_ins ${PROJECT_BINARY_DIR}/tests/stand_ins)

add_library(stand_in_script STATIC stand_ins/script.c)

# Builds stand_ins/NAME.c as FILE, which LD_LIBRARY_PATH then puts in the real library's place.
function(stand_in name file)
  add_library(stand_in_${name} MODULE stand_ins/${name}.c)
  set_target_properties(stand_in_${name} PROPERTIES
    PREFIX "" SUFFIX "" OUTPUT_NAME ${file} LIBRARY_OUTPUT_DIRECTORY ${stand_ins}
    C_VISIBILITY_PRESET default)
  target_include_directories(stand_in_${name} SYSTEM PRIVATE ${ARGN})
  target_compile_options(stand_in_${name} PRIVATE -Wno-missing-prototypes)
  target_link_libraries(stand_in_${name} PRIVATE stand_in_script)
  add_dependencies(tests stand_in_${name})
endfunction()

stand_in(nvml libnvidia-ml.so.1 ${cuda_headers})
stand_in(vulkan libvulkan.so.1)
stand_in(opencl libOpenCL.so.1 ${BERTH_DEV_PREFIX}/include)
stand_in(hip libamdhip64.so)
stand_in(nnapi libneuralnetworks.so)
stand_in(qnn libQnnHtp.so)
stand_in(apple apple.so)

add_library(hardware_machine STATIC machine.c)
target_compile_definitions(hardware_machine PUBLIC STAND_INS="${stand_ins}")
target_link_libraries(hardware_machine PUBLIC berth_hardware PkgConfig::cmocka)

foreach(name host nvidia gpus other_platforms cache)
  add_executable(test_hardware_${name} test_${name}.c)
  target_link_libraries(test_hardware_${name} PRIVATE hardware_machine)
  add_dependencies(tests test_hardware_${name})
  add_test(NAME hardware_${name} COMMAND test_hardware_${name})
  set_tests_properties(hardware_${name} PROPERTIES
    TIMEOUT 120 ENVIRONMENT LD_LIBRARY_PATH=${stand_ins})
endforeach()

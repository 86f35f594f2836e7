add_compile_options(${BERTH_WARNINGS})

# Everything here is outside the default build, and part of this target.
add_custom_target(tests)

# berth_unit_test(NAME libraries...) builds unit/test_NAME.c, and hands it to CTest.
function(berth_unit_test name)
  add_executable(test_${name} unit/test_${name}.c)
  target_include_directories(test_${name} PRIVATE support)
  target_link_libraries(test_${name} PRIVATE PkgConfig::cmocka ${ARGN})
  add_dependencies(tests test_${name})
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 120)
endfunction()

add_subdirectory(hardware)
berth_unit_test(catalog berth_model)
berth_unit_test(digests berth_model)
berth_unit_test(trust berth_trust)
add_subdirectory(engines)
berth_unit_test(abi berth_plugin)
berth_unit_test(route berth_route)
berth_unit_test(text_filter berth_codec)
target_sources(test_text_filter PRIVATE ../engines/llamacpp/text_filter.c)
berth_unit_test(api berth::berth berth_trust PkgConfig::uv ${CMAKE_DL_LIBS})
target_compile_definitions(test_api PRIVATE ENGINES="${CMAKE_CURRENT_BINARY_DIR}/engines")

add_library(gate_rig STATIC support/gate_rig.c)
target_link_libraries(gate_rig PUBLIC berth_fit PkgConfig::cmocka)
berth_unit_test(gate_machines gate_rig)
berth_unit_test(gate_verdicts gate_rig)
berth_unit_test(lifecycle berth_node)
berth_unit_test(lifecycle_simulation berth_node)
berth_unit_test(bus berth_bus)
add_subdirectory(gate)

berth_unit_test(directory berth_grid)
berth_unit_test(placement berth_grid)
berth_unit_test(wire berth_grid)
# The program, speaking whichever versions of the grid's protocol a variable names.
add_executable(berth_of_another_version support/other_protocols.c)
set_target_properties(berth_of_another_version PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(berth_of_another_version PRIVATE berth_cli)
add_dependencies(tests berth_of_another_version)

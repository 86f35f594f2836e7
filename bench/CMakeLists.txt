add_executable(bench_bus bus.c)
target_compile_options(bench_bus PRIVATE ${BERTH_WARNINGS})
target_link_libraries(bench_bus PRIVATE berth_bus)

# A unit test runs it too.
add_library(simulation STATIC simulation/machine.c simulation/simulation.c)
target_compile_options(simulation PRIVATE ${BERTH_WARNINGS})
target_include_directories(simulation PUBLIC simulation)
target_link_libraries(simulation PUBLIC berth_grid berth_node)
add_executable(bench_simulation simulation/main.c)
target_compile_options(bench_simulation PRIVATE ${BERTH_WARNINGS})
target_link_libraries(bench_simulation PRIVATE simulation)

add_custom_target(benchmarks DEPENDS bench_bus bench_simulation berth_engine_pacer)

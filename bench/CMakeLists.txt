add_executable(bench_bus bus.c)
target_compile_options(bench_bus PRIVATE ${BERTH_WARNINGS})
target_link_libraries(bench_bus PRIVATE berth_bus)
add_custom_target(benchmarks DEPENDS bench_bus berth_engine_pacer)

# Builds puppet.c as tests/engines/VARIANT.so.
function(puppet variant)
  berth_add_engine(${variant} SOURCES puppet.c script.c LIBRARIES PkgConfig::uv FOLDER ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_definitions(berth_engine_${variant} PRIVATE ${ARGN})
  add_dependencies(tests berth_engine_${variant})
endfunction()

puppet(puppet)
puppet(puppet_senior PRIORITY=20)
puppet(puppet_future ABI_MAJOR=2)
puppet(puppet_declining NAME="declining" DECLINES)
puppet(puppet_crashing NAME="crashing" CRASHES)
puppet(puppet_cuda NAME="cuda-only" PRIORITY=500 RUNTIMES="cuda")

berth_add_engine(pacer
  SOURCES pacer/cache.c pacer/engine.c pacer/scheduler.c pacer/stream.c script.c
  LIBRARIES PkgConfig::uv FOLDER ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(berth_engine_pacer PRIVATE .)
add_dependencies(tests berth_engine_pacer)

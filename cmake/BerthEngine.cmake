# berth_add_engine(NAME SOURCES file... [LIBRARIES lib...] [FOLDER dir])
#
# Builds the target berth_engine_NAME from one source in either of two ways: as the plugin
# NAME.so in FOLDER or, with BERTH_STATIC_ENGINES, as a static library. Without FOLDER the engine
# ships with Berth: the plugin goes where Berth looks by itself.
function(berth_add_engine name)
  cmake_parse_arguments(PARSE_ARGV 1 engine "" FOLDER "SOURCES;LIBRARIES")
  set(target berth_engine_${name})
  if(BERTH_STATIC_ENGINES)
    add_library(${target} STATIC ${engine_SOURCES})
    target_compile_definitions(${target} PRIVATE BERTH_PLUGIN_ENTRY=${target}_entry)
    set_property(GLOBAL APPEND PROPERTY BERTH_STATIC_ENGINE_TARGETS ${target})
  else()
    if(NOT engine_FOLDER)
      set(engine_FOLDER ${CMAKE_BINARY_DIR}/lib/berth/engines)
    endif()
    add_library(${target} MODULE ${engine_SOURCES})
    set_target_properties(${target} PROPERTIES
      PREFIX "" SUFFIX .so OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${engine_FOLDER})
  endif()
  set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden)
  target_link_libraries(${target} PRIVATE berth::codec ${engine_LIBRARIES})
endfunction()

# Gives `target` the list of static engines. Naming each entry in a list, where a constructor
# would register it, is what keeps the linker from dropping them. Call it after the last engine.
function(berth_list_static_engines target)
  get_property(engines GLOBAL PROPERTY BERTH_STATIC_ENGINE_TARGETS)
  foreach(engine IN LISTS engines)
    string(APPEND declarations "const berth_engine *${engine}_entry(void);\n")
    string(APPEND entries "${engine}_entry, ")
  endforeach()
  set(file ${CMAKE_BINARY_DIR}/generated/static_engines.c)
  file(CONFIGURE OUTPUT ${file} CONTENT [[
#include "plugin/plugin.h"
@declarations@
const PluginEntry STATIC_ENGINES[] = {@entries@NULL};
]] @ONLY)
  target_sources(${target} PRIVATE ${file})
  target_link_libraries(${target} PRIVATE ${engines})
endfunction()

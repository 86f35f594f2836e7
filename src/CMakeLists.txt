add_compile_options(${BERTH_WARNINGS})
add_compile_definitions(BERTH_VERSION="${PROJECT_VERSION}")
if(BERTH_STATIC_ENGINES)
  add_compile_definitions(BERTH_STATIC_ENGINES)
endif()

file(GLOB sources CONFIGURE_DEPENDS codec/*.c)
add_library(berth_codec STATIC ${sources})
add_library(berth::codec ALIAS berth_codec)
target_include_directories(berth_codec PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(berth_codec PUBLIC berth_idl)

# berth_layer(FOLDER libraries...) builds one folder as berth_FOLDER. A layer includes only layers
# that are listed before it, which `make lint` checks.
function(berth_layer folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.c)
  add_library(berth_${folder} STATIC ${sources})
  target_include_directories(berth_${folder} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(berth_${folder} PUBLIC ${ARGN})
endfunction()

berth_layer(base berth_codec PkgConfig::uv PkgConfig::yaml PkgConfig::json ${CMAKE_DL_LIBS})
berth_layer(bus berth_base)
berth_layer(hardware berth_base Threads::Threads)
berth_layer(model berth_base PkgConfig::crypto)
berth_layer(trust berth_base PkgConfig::crypto)
berth_layer(plugin berth_hardware)
berth_layer(fit berth_base)
berth_layer(route berth_hardware)
berth_layer(link berth_plugin)
berth_layer(conformance berth_link)
berth_layer(node berth_link berth_fit berth_bus berth_model)
berth_layer(grid berth_link berth_fit berth_route berth_model berth_trust)
berth_layer(dispatch berth_node berth_grid)
berth_layer(pull berth_grid CURL::libcurl)
berth_layer(capi berth_dispatch)
berth_layer(http berth_dispatch berth_pull PkgConfig::microhttpd)

# berth::berth is what other programs link: libberth.so or, in a static build, the layers.
if(BERTH_STATIC_ENGINES)
  add_library(berth::berth ALIAS berth_capi)
else()
  file(GLOB sources CONFIGURE_DEPENDS capi/*.c)
  add_library(berth SHARED ${sources})
  add_library(berth::berth ALIAS berth)
  set_target_properties(berth PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
  target_include_directories(berth PUBLIC ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(berth PRIVATE berth_dispatch)
  # A grid session's thread may outlast berth_destroy().
  target_link_options(berth PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-z,nodelete>)
endif()

# A static build has no grid: the code asks for this module, and says so if it is not there.
if(NOT BERTH_STATIC_ENGINES)
  pkg_check_modules(zenoh REQUIRED IMPORTED_TARGET zenohc)
  add_library(berth_mesh MODULE mesh/zenoh.c)
  set_target_properties(berth_mesh PROPERTIES
    PREFIX "" OUTPUT_NAME mesh LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/berth/grid)
  target_include_directories(berth_mesh PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(berth_mesh PRIVATE berth_codec PkgConfig::uv PkgConfig::zenoh)
endif()

add_executable(berth_worker worker/main.c)
set_target_properties(berth_worker PROPERTIES
  OUTPUT_NAME berth-worker RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/berth)
target_link_libraries(berth_worker PRIVATE berth_link)

file(GLOB sources CONFIGURE_DEPENDS cli/*.c)
add_library(berth_cli OBJECT ${sources})
target_link_libraries(berth_cli PUBLIC berth_http berth_capi berth_pull berth_conformance)
add_executable(berth_program)
set_target_properties(berth_program PROPERTIES OUTPUT_NAME berth)
target_link_libraries(berth_program PRIVATE berth_cli)

add_compile_options(${BERTH_WARNINGS})
add_compile_definitions(BERTH_VERSION="${PROJECT_VERSION}")

file(GLOB sources CONFIGURE_DEPENDS codec/*.c)
add_library(berth_codec STATIC ${sources})
add_library(berth::codec ALIAS berth_codec)
target_include_directories(berth_codec PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(berth_codec PUBLIC berth_idl)

# berth_layer(FOLDER libraries...) builds one folder as berth_FOLDER.
function(berth_layer folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.c)
  add_library(berth_${folder} STATIC ${sources})
  target_include_directories(berth_${folder} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(berth_${folder} PUBLIC ${ARGN})
endfunction()

berth_layer(base berth_codec PkgConfig::uv PkgConfig::yaml PkgConfig::json ${CMAKE_DL_LIBS})
berth_layer(hardware berth_base Threads::Threads)
berth_layer(model berth_base)
berth_layer(pull berth_model CURL::libcurl PkgConfig::crypto)

file(GLOB sources CONFIGURE_DEPENDS cli/*.c)
add_executable(berth_program ${sources})
set_target_properties(berth_program PROPERTIES OUTPUT_NAME berth)
target_link_libraries(berth_program PRIVATE berth_hardware)
target_link_libraries(berth_program PRIVATE berth_pull)

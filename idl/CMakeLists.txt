# berth_idl: the schemas as C, generated into the build folder.
find_program(PROTOC protoc REQUIRED)
cmake_path(GET PROTOC PARENT_PATH tools)
file(GLOB schemas CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} berth/v1/*.proto)

set(out ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${out})
foreach(generator upb upb_minitable upbdefs)
  list(APPEND arguments --plugin=${tools}/protoc-gen-${generator} --${generator}_out=${out})
  foreach(schema IN LISTS schemas)
    string(REPLACE .proto .${generator} stem ${schema})
    list(APPEND generated ${out}/${stem}.h)
    if(NOT generator STREQUAL upb) # That one's output is all in its header.
      list(APPEND generated ${out}/${stem}.c)
    endif()
  endforeach()
endforeach()

add_custom_command(
  OUTPUT ${generated}
  COMMAND ${PROTOC} ${arguments} ${schemas}
  DEPENDS ${schemas}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMENT "Generating C from the IDL")

add_library(berth_idl STATIC ${generated})
target_include_directories(berth_idl SYSTEM PUBLIC ${out})
target_link_libraries(berth_idl PUBLIC PkgConfig::upb ${UTF8_RANGE} m)
if(NOT APPLE)
  target_link_options(berth_idl INTERFACE LINKER:--exclude-libs,ALL LINKER:--as-needed)
endif()

add_compile_options(${BERTH_WARNINGS})

add_executable(example_chat chat.c)
target_link_libraries(example_chat PRIVATE berth::berth)

berth_add_engine(spellcheck SOURCES spellcheck/spellcheck.c FOLDER ${CMAKE_CURRENT_BINARY_DIR})

# The tests of the op interface, for any program that defines subjects(); see op_suite.h.
set(op_tests adapter attention attention_variants delta_rule experts layer_ops linear row_ops)
list(TRANSFORM op_tests REPLACE "(.+)" "${CMAKE_CURRENT_SOURCE_DIR}/\\1_test.cpp")
add_library(op_suite OBJECT ${op_tests})
target_include_directories(op_suite PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(op_suite PRIVATE -O0)
target_link_libraries(op_suite PUBLIC tokenmill_backend GTest::gtest)

tokenmill_test(backend op_suite)
get_target_property(own_tests backend_test SOURCES)
list(REMOVE_ITEM own_tests ${op_tests})
set_property(TARGET backend_test PROPERTY SOURCES ${own_tests})

# A function with external linkage in these objects could be picked for the whole program, and
# would then crash on processors without its instructions.
add_test(NAME kernels_export_only_tables COMMAND ${CMAKE_COMMAND}
  -DNM=${CMAKE_NM} "-DOBJECTS=$<FILTER:$<TARGET_OBJECTS:tokenmill_backend>,INCLUDE,/isa/(amx|avx|neon)>"
  -P ${CMAKE_CURRENT_SOURCE_DIR}/check_exports.cmake)

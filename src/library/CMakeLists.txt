# One compile serves the shared library and the Python module.
add_library(tokenmill_library OBJECT llm.cpp)
target_include_directories(tokenmill_library PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tokenmill_library PRIVATE tokenmill_api tokenmill_settings)

add_library(tokenmill_shared SHARED)
add_library(tokenmill::tokenmill ALIAS tokenmill_shared)
target_link_libraries(tokenmill_shared PRIVATE tokenmill_library)
target_compile_features(tokenmill_shared INTERFACE cxx_std_17)
target_include_directories(tokenmill_shared INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_options(tokenmill_shared PRIVATE
  LINKER:--as-needed LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# A minor release may add members to the structs, so programs are rebuilt for it.
set_target_properties(tokenmill_shared PROPERTIES
  OUTPUT_NAME tokenmill
  EXPORT_NAME tokenmill
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

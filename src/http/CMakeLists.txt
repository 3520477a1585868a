find_package(Boost 1.81 REQUIRED)
find_package(OpenSSL REQUIRED)

tokenmill_library(http PUBLIC tokenmill_api Boost::headers PRIVATE OpenSSL::Crypto)

# The chat page, as string literals for page_routes.cpp. They are written while configuring, so
# that clang-tidy finds them without a build.
file(GLOB page_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/web/[a-z]*.*)
list(FILTER page_files INCLUDE REGEX "\\.(css|html|js|svg)$")
if(NOT page_files)
  message(FATAL_ERROR "The chat page is missing from ${PROJECT_SOURCE_DIR}/web")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files})
set(literals "")
foreach(path ${page_files})
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  string(APPEND literals "{\"${name}\", R\"page_file(${text})page_file\"},\n")
endforeach()
file(CONFIGURE OUTPUT page/page_files.inc CONTENT "@literals@" @ONLY)
target_include_directories(tokenmill_http PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page)

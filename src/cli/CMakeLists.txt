pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)

tokenmill_library(cli
  PUBLIC tokenmill_http tokenmill_quantize tokenmill_tools
  PRIVATE PkgConfig::libedit
  EXCLUDE "/main\\.cpp$")

# Commands register themselves, so nothing refers to their object files.
add_executable(tokenmill main.cpp)
target_link_libraries(tokenmill PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,tokenmill_cli>")

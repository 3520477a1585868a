cmake_minimum_required(VERSION 3.25)
project(tokenmill VERSION 0.1.0 LANGUAGES CXX)

option(TOKENMILL_TESTS "Build the tests" ON)
option(TOKENMILL_PYTHON "Build the Python module, which needs nanobind" OFF)
option(TOKENMILL_FUZZ "Build the fuzz targets, which need Clang" OFF)
option(TOKENMILL_WERROR "Treat compiler warnings as errors" OFF)
set(TOKENMILL_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize= spells them")

if(POLICY CMP0167)
  cmake_policy(SET CMP0167 NEW)  # Find Boost by its own package files.
endif()
include(cmake/toolchain.cmake)
include(cmake/targets.cmake)

# Dependencies run one way: a folder may use only those before it.
foreach(folder base formats media hub text scheduler backend comm model quantize engine service api http settings tools library cli)
  add_subdirectory(src/${folder})
endforeach()

# Tests spend little time in these, and optimising under a sanitizer doubles the time to compile.
if(TOKENMILL_SANITIZE AND NOT TOKENMILL_FUZZ)
  foreach(folder formats hub comm service api http settings tools library cli)
    target_compile_options(tokenmill_${folder} PRIVATE -O0)
  endforeach()
endif()

if(TOKENMILL_PYTHON)
  add_subdirectory(python)
endif()
include(cmake/install.cmake)

if(TOKENMILL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(TOKENMILL_FUZZ)
  add_subdirectory(tests/fuzz)
endif()

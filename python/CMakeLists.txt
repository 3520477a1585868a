find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# nanobind's own sources are compiled here too, and are not ours to warn about or merge.
set(CMAKE_UNITY_BUILD OFF)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS native.cpp)
target_compile_options(nanobind-static PRIVATE -w)
target_link_libraries(_native PRIVATE tokenmill_library)
target_link_options(_native PRIVATE LINKER:--as-needed LINKER:--exclude-libs,ALL)

# The prefix is a site-packages folder, so a plain `cmake --install` leaves these out.
install(DIRECTORY tokenmill DESTINATION . COMPONENT python EXCLUDE_FROM_ALL
  PATTERN __pycache__ EXCLUDE)
install(TARGETS _native DESTINATION tokenmill COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS tokenmill DESTINATION tokenmill/bin COMPONENT python EXCLUDE_FROM_ALL)

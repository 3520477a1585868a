find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc)

tokenmill_library(base
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE PkgConfig::hwloc)
target_compile_definitions(tokenmill_base PUBLIC TOKENMILL_VERSION="${PROJECT_VERSION}")
# For build_id.cpp.
target_link_options(tokenmill_base INTERFACE LINKER:--build-id)

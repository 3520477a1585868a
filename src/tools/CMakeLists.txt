find_package(CURL REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

tokenmill_library(tools PUBLIC tokenmill_api tokenmill_settings PRIVATE CURL::libcurl PkgConfig::xxhash)

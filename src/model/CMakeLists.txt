pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

tokenmill_library(model PUBLIC tokenmill_backend tokenmill_comm PRIVATE tokenmill_hub PkgConfig::xxhash)

find_package(OpenSSL REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

tokenmill_library(engine
  PUBLIC tokenmill_base tokenmill_formats tokenmill_model tokenmill_scheduler tokenmill_text
  PRIVATE tokenmill_media OpenSSL::Crypto PkgConfig::xxhash ZLIB::ZLIB)

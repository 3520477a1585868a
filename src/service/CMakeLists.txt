find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)

tokenmill_library(service PUBLIC tokenmill_engine PRIVATE CURL::libcurl OpenSSL::Crypto PkgConfig::prometheus)

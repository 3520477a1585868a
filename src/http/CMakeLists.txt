find_package(Boost 1.81 REQUIRED)
find_package(OpenSSL REQUIRED)

tokenmill_library(http PUBLIC tokenmill_api Boost::headers PRIVATE OpenSSL::SSL OpenSSL::Crypto)

include(${PROJECT_SOURCE_DIR}/cmake/page.cmake)
target_include_directories(tokenmill_http PRIVATE ${PROJECT_BINARY_DIR}/page)

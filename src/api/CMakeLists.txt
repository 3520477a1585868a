find_package(OpenSSL REQUIRED)

tokenmill_library(api PUBLIC tokenmill_service PRIVATE OpenSSL::Crypto)

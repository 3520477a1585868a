find_package(CLI11 REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(CURL REQUIRED)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

set(layers "")
foreach(folder base formats hub text scheduler backend comm quantize model engine http)
  if(TARGET tokenmill_${folder})
    list(APPEND layers tokenmill_${folder})
  endif()
endforeach()
# The target got its namespace in version 0.8.
set(yaml $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
tokenmill_library(cli
  PUBLIC ${layers}
  PRIVATE CLI11::CLI11 ${yaml} CURL::libcurl PkgConfig::libedit PkgConfig::xxhash
  EXCLUDE "/main\\.cpp$")

# Commands register themselves, so nothing refers to their object files.
add_executable(tokenmill main.cpp)
target_link_libraries(tokenmill PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,tokenmill_cli>")

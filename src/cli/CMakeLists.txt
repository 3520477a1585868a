find_package(CLI11 REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(CURL REQUIRED)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)

set(layers "")
foreach(folder base formats hub text scheduler backend comm quantize model engine server)
  if(TARGET tokenmill_${folder})
    list(APPEND layers tokenmill_${folder})
  endif()
endforeach()
tokenmill_library(cli PUBLIC ${layers} PRIVATE CLI11::CLI11 yaml-cpp CURL::libcurl PkgConfig::libedit
  EXCLUDE "/main\\.cpp$")

# Commands register themselves, so nothing refers to their object files.
add_executable(tokenmill main.cpp)
target_link_libraries(tokenmill PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,tokenmill_cli>")

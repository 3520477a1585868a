include(${CMAKE_CURRENT_LIST_DIR}/tokenmill-targets.cmake)

# The components `program` and `library`, and the Debian package that holds both.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS tokenmill COMPONENT program)
install(FILES README.md CHANGELOG.md TYPE DOC COMPONENT program)
install(FILES LICENSE TYPE DOC RENAME copyright COMPONENT program)
install(FILES ${PROJECT_BINARY_DIR}/page/licenses.txt TYPE DOC RENAME copyright.page
  COMPONENT program)
install(DIRECTORY deploy docs TYPE DOC OPTIONAL COMPONENT program)

# The program writes its own completion scripts.
function(install_completion shell folder name)
  set(script ${PROJECT_BINARY_DIR}/completion.${shell})
  install(CODE "execute_process(COMMAND [[$<TARGET_FILE:tokenmill>]] completion ${shell}
                                OUTPUT_FILE [[${script}]] COMMAND_ERROR_IS_FATAL ANY)"
    COMPONENT program)
  install(FILES ${script} DESTINATION ${CMAKE_INSTALL_DATADIR}/${folder} RENAME ${name}
    COMPONENT program)
endfunction()
if(NOT CMAKE_CROSSCOMPILING)
  install_completion(bash bash-completion/completions tokenmill)
  install_completion(zsh zsh/vendor-completions _tokenmill)
  install_completion(fish fish/vendor_completions.d tokenmill.fish)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tokenmill)
install(TARGETS tokenmill_shared EXPORT tokenmill LIBRARY COMPONENT library
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ TYPE INCLUDE COMPONENT library)
install(EXPORT tokenmill NAMESPACE tokenmill:: FILE tokenmill-targets.cmake
  DESTINATION ${package_folder} COMPONENT library)
write_basic_package_version_file(tokenmill-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/tokenmill-config.cmake ${PROJECT_BINARY_DIR}/tokenmill-config-version.cmake
  DESTINATION ${package_folder} COMPONENT library)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The tokenmill project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "fast, exact inference for language models")
set(CPACK_PACKAGE_DESCRIPTION
  "An OpenAI-compatible server, a command-line program and a C++ library that\nrun Hugging Face and GGUF models.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
if(ffmpeg_FOUND)
  string(REGEX MATCH "^[0-9]+" ffmpeg_major ${ffmpeg_libavformat_VERSION})
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libavformat${ffmpeg_major})
endif()
set(CPACK_DEBIAN_PACKAGE_SUGGESTS openmpi-bin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)

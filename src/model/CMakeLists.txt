pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

tokenmill_library(model PUBLIC tokenmill_backend tokenmill_comm tokenmill_media
  PRIVATE tokenmill_hub tokenmill_text PkgConfig::xxhash)

# It reads most weights at every start, and its loops need the vectoriser.
set_source_files_properties(smoothing.cpp PROPERTIES COMPILE_OPTIONS -O3)

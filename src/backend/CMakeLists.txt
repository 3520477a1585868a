pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

tokenmill_library(backend PUBLIC tokenmill_formats PRIVATE PkgConfig::xxhash
  EXCLUDE "/cpu/isa/" "/backend/cuda/")

include(cpu/isa/flags.cmake)
foreach(isa ${TOKENMILL_INSTRUCTION_SETS})
  target_sources(tokenmill_backend PRIVATE cpu/isa/${isa}.cpp)
  set_source_files_properties(cpu/isa/${isa}.cpp PROPERTIES
    COMPILE_OPTIONS "${TOKENMILL_KERNEL_FLAGS};${TOKENMILL_FLAGS_${isa}}"
    SKIP_UNITY_BUILD_INCLUSION ON)
endforeach()

# Packing runs at every start, and its loops need the vectoriser.
set_source_files_properties(cpu/pack.cpp rotated_rows.cpp PROPERTIES COMPILE_OPTIONS -O3)

option(TOKENMILL_CUDA "Build the CUDA back end, which needs the CUDA toolkit" OFF)
if(TOKENMILL_CUDA)
  include(cuda/cuda.cmake)
else()
  # An object of its own, so that the emulated back end can take its place.
  target_sources(tokenmill_backend PRIVATE cuda/absent.cpp)
  set_source_files_properties(cuda/absent.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()

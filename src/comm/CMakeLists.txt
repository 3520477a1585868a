pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc)

# Open MPI and NCCL are opened at run time, so no build needs them.
tokenmill_library(comm PUBLIC tokenmill_base PRIVATE PkgConfig::hwloc ${CMAKE_DL_LIBS})

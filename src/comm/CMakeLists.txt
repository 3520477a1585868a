# Open MPI and NCCL are opened at run time, so no build needs them.
tokenmill_library(comm PUBLIC tokenmill_base PRIVATE ${CMAKE_DL_LIBS})

# An object of its own, so that the emulator's model of NCCL can take its place.
set_source_files_properties(nccl_library.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Open MPI and NCCL are opened at run time, so no build needs them.
tokenmill_library(comm PUBLIC tokenmill_base PRIVATE ${CMAKE_DL_LIBS})

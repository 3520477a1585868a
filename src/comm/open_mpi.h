#pragma once

#include "base/shared_library.h"

namespace tokenmill {

/// The part of Open MPI's binary interface that is used. Its handles are pointers, and its
/// constants the addresses of symbols.
struct OpenMpi {
  struct Object;
  using Handle = Object*;

  static constexpr int kThreadMultiple = 3;

  SharedLibrary library{"libmpi.so.40",
                        "several ranks need Open MPI (on Debian: apt-get install openmpi-bin)"};

  Handle world = library["ompi_mpi_comm_world"];
  Handle byte = library["ompi_mpi_byte"];
  Handle errors_return = library["ompi_mpi_errors_return"];

  int (*init_thread)(int*, char***, int wanted, int* given) = library["MPI_Init_thread"];
  int (*finalize)() = library["MPI_Finalize"];
  int (*comm_rank)(Handle, int*) = library["MPI_Comm_rank"];
  int (*comm_size)(Handle, int*) = library["MPI_Comm_size"];
  int (*comm_set_errhandler)(Handle, Handle) = library["MPI_Comm_set_errhandler"];
  int (*allgather)(const void*, int, Handle, void*, int, Handle, Handle) = library["MPI_Allgather"];
  int (*isend)(const void*, int, Handle, int to, int tag, Handle, Handle*) = library["MPI_Isend"];
  int (*irecv)(void*, int, Handle, int from, int tag, Handle, Handle*) = library["MPI_Irecv"];
  int (*recv)(void*, int, Handle, int from, int tag, Handle, void* status) = library["MPI_Recv"];
  int (*iprobe)(int from, int tag, Handle, int* found, void* status) = library["MPI_Iprobe"];
  int (*testall)(int count, Handle*, int* done, void* statuses) = library["MPI_Testall"];
  int (*request_free)(Handle*) = library["MPI_Request_free"];
};

}  // namespace tokenmill

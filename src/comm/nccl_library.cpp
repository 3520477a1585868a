#include "comm/nccl_library.h"

#include "base/shared_library.h"

namespace tokenmill {

Nccl open_nccl() {
  const SharedLibrary library{"libnccl.so.2", "tensor parallelism on GPUs needs NCCL"};
  return {library["ncclGetUniqueId"], library["ncclCommInitRank"], library["ncclAllGather"],
          library["ncclCommAbort"], library["ncclGetErrorString"]};
}

}  // namespace tokenmill

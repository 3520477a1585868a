#include "backend/cuda/blas_library.h"

#include <cublasLt.h>
#include <dlfcn.h>

#include <string>

#include "base/error.h"

namespace tokenmill::cuda {
namespace {

void* open_blas_library() {
  const std::string name = fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
  void* library = dlopen(name.c_str(), RTLD_NOW);
  if (library == nullptr) library = dlopen(("/usr/local/cuda/lib64/" + name).c_str(), RTLD_NOW);
  if (library == nullptr) {
    fail("cannot load {} ({}); add its folder to LD_LIBRARY_PATH, or pass --batch-invariant", name,
         dlerror());
  }
  return library;
}

}  // namespace

void* find_blas_function(const char* name) {
  static void* const kLibrary = open_blas_library();
  void* function = dlsym(kLibrary, name);
  if (function == nullptr) fail("cuBLASLt lacks {}", name);
  return function;
}

}  // namespace tokenmill::cuda
